"""What every registered algorithm must do."""

from dataclasses import astuple
from itertools import product
from math import log2

import pytest

from hoplab.algorithms import registry
from hoplab.algorithms.planner import Planner
from hoplab.schedule.collectives import COLLECTIVES
from hoplab.schedule.cost import counted_cost
from hoplab.schedule.verify import verify
from tests.schedule.interpreter import check

every_algorithm = pytest.mark.parametrize(
    ("operation", "name"),
    [(op, name) for op in COLLECTIVES for name in registry.names(op) if registry.get(op, name).built_in],
)


@every_algorithm
def test_is_proved_for_any_rank_count_and_root(operation, name):
    for ranks in (*range(1, 34), 70):
        for root in {0, ranks // 2, ranks - 1} if COLLECTIVES[operation].rooted else {0}:
            verify(registry.build(operation, name, ranks, root))


@every_algorithm
def test_plans_agree_with_numpy_without_buffering_or_races(operation, name):
    flags = product((False, True), (False, True))
    for ranks, count, (in_place, fuse) in product((1, 2, 3, 6, 8), (0, 1, 13), list(flags)):
        check(Planner(), operation, name, ranks, 2 * ranks // 3, count, in_place, fuse=fuse, shared=fuse)


@every_algorithm
def test_formula_is_the_counted_cost_on_powers_of_two(operation, name):
    for ranks in (1, 2, 4, 16, 64):
        counted = counted_cost(registry.build(operation, name, ranks), 4096)
        assert astuple(registry.cost(operation, name, ranks, 4096)) == pytest.approx(astuple(counted))


@every_algorithm
def test_formula_has_the_counted_rounds_on_any_rank_count(operation, name):
    for ranks in (3, 5, 6, 12, 31):
        counted = counted_cost(registry.build(operation, name, ranks), 4096)
        assert registry.cost(operation, name, ranks, 4096).rounds == counted.rounds


P, N = 16, 1 << 20  # N is the whole vector; for alltoall, all that one rank sends.
LG, F = log2(P), (P - 1) / P


@pytest.mark.parametrize(
    ("operation", "name", "size_bytes", "published"),
    [
        ("bcast", "binomial", N, (LG, LG * N, 0)),
        ("bcast", "scatter_allgather", N, (LG + P - 1, 2 * F * N, 0)),
        ("scatter", "binomial", N // P, (LG, F * N, 0)),
        ("gather", "binomial", N // P, (LG, F * N, 0)),
        ("allgather", "bruck", N // P, (LG, F * N, 0)),
        ("allgather", "ring", N // P, (P - 1, F * N, 0)),
        ("alltoall", "pairwise", N // P, (P - 1, F * N, 0)),
        ("alltoall", "bruck", N // P, (LG, N / 2 * LG, 0)),
        ("reduce", "binomial", N, (LG, LG * N, LG * N)),
        ("allreduce", "recursive_doubling", N, (LG, LG * N, LG * N)),
        ("allreduce", "rabenseifner", N, (2 * LG, 2 * F * N, F * N)),
        ("allreduce", "ring", N, (2 * (P - 1), 2 * F * N, F * N)),
    ],
)
def test_formula_is_the_textbook_one(operation, name, size_bytes, published):
    assert astuple(registry.cost(operation, name, P, size_bytes)) == published
