import numpy as np
import pytest

from hoplab import topology
from hoplab.errors import UnsupportedError, UsageError
from hoplab.topology.placement import place


@pytest.mark.parametrize(
    ("spec", "placement"),
    [
        ("hypercube:5", "gray"),
        ("mesh:3x4x5", "snake"),
        ("mesh:16x16", "hilbert"),
        ("mesh:8x8x8", "hilbert"),
        ("line:8", "hilbert"),
    ],
)
def test_consecutive_ranks_are_neighbours(spec, placement):
    net = topology.resolve(spec)
    nodes = place(net, placement)
    assert sorted(nodes) == list(range(net.ranks))
    assert (net.distances(nodes[:-1], nodes[1:]) == 1).all()


def test_a_hilbert_curve_fills_one_square_after_another():
    rows, columns = np.divmod(place(topology.resolve("mesh:16x16"), "hilbert").reshape(16, 16), 16)
    assert (np.ptp(rows, axis=1) == 3).all()
    assert (np.ptp(columns, axis=1) == 3).all()


def test_a_random_placement_follows_its_seed():
    first, again, other = (place(topology.resolve("ring:50"), "random", seed).tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_a_users_own_placement_is_checked(tmp_path):
    net = topology.resolve("ring:4")
    (tmp_path / "nodes.csv").write_text("2,0\n3,1\n")
    assert (
        place(net, str(tmp_path / "nodes.csv")).tolist() == place(net, [2, 0, 3, 1]).tolist() == [2, 0, 3, 1]
    )
    with pytest.raises(UsageError, match="each node from 0 to 3 once"):
        place(net, [0, 1, 1, 3])
    with pytest.raises(UnsupportedError, match="is for 2 ranks, not 4"):
        place(net, [1, 0])


@pytest.mark.parametrize(
    ("spec", "placement"), [("ring:6", "gray"), ("full:4", "snake"), ("mesh:4x8", "hilbert")]
)
def test_a_placement_that_does_not_fit_is_unsupported(spec, placement):
    with pytest.raises(UnsupportedError, match="Try"):
        place(topology.resolve(spec), placement)
