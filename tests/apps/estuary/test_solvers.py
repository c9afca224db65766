"""The solvers alone, against SciPy's."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import hoplab as hl
from hoplab.apps.estuary.faults import SolverError
from hoplab.apps.estuary.systems import solve


def plate(side, drift=0.0):
    line = sparse.diags_array([-1 - drift, 2.2, -1 + drift], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line, format="csr")


def scattered(symmetric):
    """Rows of any length, whose columns are anywhere."""
    rng = np.random.default_rng(3)
    dense = rng.normal(size=(90, 90)) * (rng.random((90, 90)) < rng.uniform(0, 0.15, (90, 1)))
    dense = dense + dense.T if symmetric else np.tril(dense)  # Then the first rank only sends.
    return dense + np.diag(1 + 1.2 * abs(dense).sum(axis=1))


def b_for(matrix):
    return np.random.default_rng(0).normal(size=matrix.shape[0])


@pytest.mark.parametrize("preconditioner", ["block", "diagonal", "none"])
@pytest.mark.parametrize("solver", ["jacobi", "cg", "pipelined_cg", "gmres"])
def test_solutions_match_scipys(lab, solver, preconditioner):
    symmetric = "cg" in solver
    preconditioner = "diagonal" if (solver, preconditioner) == ("jacobi", "none") else preconditioner
    cases = [(plate(12, 0 if symmetric else 0.4), 1, "halo"), (scattered(symmetric), 4, "halo")]
    for matrix, ranks, exchange in [*cases, (scattered(symmetric), 2, "allgather")]:
        b, choices = b_for(matrix), {"solver": solver, "preconditioner": preconditioner, "exchange": exchange}
        found = solve(matrix, b, lab, ranks=ranks, tolerance=1e-11, restart=8, **choices)
        np.testing.assert_allclose(found.x, linalg.spsolve(sparse.csc_array(matrix), b), rtol=0, atol=1e-9)
        true_residual = np.linalg.norm(b - matrix @ found.x) / np.linalg.norm(b)
        assert found.residuals[-1] == pytest.approx(true_residual, abs=1e-14) and true_residual < 1.001e-11


@pytest.mark.parametrize("solver", ["cg", "pipelined_cg", "gmres"])
def test_each_iteration_is_scipys(lab, solver):
    matrix, theirs = plate(14, 0.4 * (solver == "gmres")), []
    b = b_for(matrix)
    if solver == "gmres":
        linalg.gmres(matrix, b, rtol=1e-6, restart=10, callback=theirs.append, callback_type="pr_norm")
    else:
        linalg.cg(
            matrix,
            b,
            rtol=1e-6,
            callback=lambda x: theirs.append(np.linalg.norm(b - matrix @ x) / np.linalg.norm(b)),
        )
    found = solve(matrix, b, lab, ranks=3, solver=solver, preconditioner="none", tolerance=1e-6, restart=10)
    np.testing.assert_allclose(found.residuals[1:], theirs, rtol=1e-5)


def test_pipelining_halves_the_reductions(lab):
    for solver, each, further in (("cg", 2, 3), ("pipelined_cg", 1, 3), ("gmres", 2, 2), ("jacobi", 1, 1)):
        found = solve(plate(12), np.ones(144), lab, ranks=2, solver=solver)
        assert found.parts["allreduce"].calls == each * found.iterations + further


def test_the_block_preconditioner_is_exact_on_a_line_and_weakens_with_ranks(lab):
    line = sparse.diags_array([-1.3, 2.0, -0.6], offsets=[-1, 0, 1], shape=(50, 50))
    assert solve(line, np.ones(50), lab, ranks=1, solver="gmres").iterations == 1
    methods = [{"ranks": 1}, {"ranks": 4}, {"ranks": 4, "preconditioner": "diagonal"}]
    one, four, diagonal = (solve(plate(24), b_for(plate(24)), lab, **each).iterations for each in methods)
    assert one < four < diagonal


def test_nothing_to_do_takes_no_iteration_and_no_scale_is_too_odd(lab):
    matrix, x = plate(5), np.arange(25.0)
    assert solve(matrix, matrix @ x, lab, guess=x, ranks=2).iterations == 0
    assert not solve(matrix, np.zeros(25), lab, guess=x, ranks=2).x.any()
    for scale in (1e-200, 1e200):
        np.testing.assert_allclose(solve(matrix * scale, matrix @ x * scale, lab, ranks=2).x, x, atol=1e-5)
    assert solve(
        [[0, 2], [4, 0]], [2, 8], lab, ranks=2, solver="gmres", preconditioner="none"
    ).x == pytest.approx([2, 1])


@pytest.mark.parametrize(
    ("matrix", "choices", "message"),
    [
        (plate(9), {"max_iterations": 2}, "cg did not converge: after 2 iterations, the residual is 0"),
        (-plate(4), {}, "not positive definite"),
        (-plate(4), {"solver": "pipelined_cg"}, "not positive definite"),
        (np.zeros((4, 4)), {"solver": "gmres", "preconditioner": "none"}, "singular"),
        (np.array([[1, 3], [3, 1]]), {"solver": "jacobi"}, "jacobi diverged"),
    ],
)
def test_a_solver_that_fails_says_why(lab, matrix, choices, message):
    with pytest.raises(SolverError, match=message):
        solve(matrix, b_for(matrix), lab, ranks=2, **choices)


@pytest.mark.parametrize(
    ("matrix", "b", "message"),
    [
        (np.ones((4, 5)), np.ones(4), "square"),
        (np.eye(4) * 1j, np.ones(4), "real numbers"),
        ("matrix.mtx", np.ones(4), "SciPy sparse matrix"),
        (np.eye(4) * np.nan, np.ones(4), "NaN"),
        (np.eye(4), np.ones(5), "has 4 rows"),
        (np.eye(4), [1, 2, np.inf, 4], "b holds NaN or infinity"),
        (plate(2, 0.3), np.ones(4), "not symmetric"),
        (np.diag([1, 1, 0, 1]), np.ones(4), "row 2 has 0 on the diagonal"),
        (np.eye(3), np.ones(3), "4 ranks cannot share 3 unknowns"),
    ],
)
def test_a_wrong_system_is_refused(lab, matrix, b, message):
    with pytest.raises(hl.UsageError, match=message):
        solve(matrix, b, lab)
