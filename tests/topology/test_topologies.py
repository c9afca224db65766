import pickle
import subprocess
import sys
from itertools import pairwise, product

import networkx as nx
import numpy as np
import pytest

from hoplab import topology
from hoplab.errors import UnsupportedError, UsageError

SMALL = [
    *("full:1", "full:5", "ring:1", "ring:2", "ring:7", "ring:8", "hypercube:0", "hypercube:4"),
    *("mesh:5", "mesh:3x4", "mesh:1x3", "mesh:2x3x4", "torus:2x2", "torus:4x5", "torus:3x2x4"),
    *("fattree:arity=2,levels=4", "fattree:arity=3,levels=3", "fattree:arity=4,levels=1"),
]


def graph_of(net):
    return nx.DiGraph({node: net.neighbours(node) for node in range(net.ranks + net.switches)})


@pytest.mark.parametrize("spec", SMALL)
def test_routes_are_shortest_paths_and_metrics_match_the_graph(spec):
    net = topology.resolve(spec)
    graph = graph_of(net)
    shortest = dict(nx.all_pairs_shortest_path_length(graph))
    pairs = list(product(range(net.ranks), repeat=2))
    for source, target in pairs:
        route = net.route(source, target)
        assert (route[0], route[-1], len(route) - 1) == (source, target, shortest[source][target])
        assert all(graph.has_edge(*hop) and net.linked(*hop) for hop in pairwise(route))
    hops = [shortest[source][target] for source, target in pairs]
    assert net.distances(*np.array(pairs).T).tolist() == hops
    assert net.metrics() == {
        "ranks": net.ranks,
        "switches": len(graph) - net.ranks,
        "channels": graph.number_of_edges(),
        "links": graph.to_undirected().number_of_edges(),
        "degree": max(graph.out_degree(rank) for rank in range(net.ranks)),
        "diameter": max(hops),
        "mean_distance": pytest.approx(sum(hops) / max(1, len(pairs) - net.ranks)),
    }


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("full:6", nx.complete_graph(6)),
        ("ring:9", nx.cycle_graph(9)),
        ("mesh:2x3x4", nx.grid_graph([2, 3, 4])),
        ("torus:2x5", nx.grid_graph([2, 5], periodic=True)),
        ("hypercube:dims=4", nx.hypercube_graph(4)),
    ],
)
def test_wiring_is_the_textbook_graph(spec, expected):
    assert nx.is_isomorphic(graph_of(topology.resolve(spec)).to_undirected(), expected)


@pytest.mark.parametrize(
    ("spec", "ranks", "name"),
    [
        ("mesh", 64, "mesh:8x8"),
        ("Mesh", 12, "mesh:3x4"),
        ("torus", 7, "torus:1x7"),
        ("torus:dims=3", 60, "torus:3x4x5"),
        ("mesh:4×2", None, "mesh:4x2"),
        ("fattree", 2, "fattree:arity=2,levels=1"),
        ("fattree", 8, "fattree:arity=2,levels=3"),
        ("fattree", 36, "fattree:arity=6,levels=2"),
        ("fattree", 64, "fattree:arity=4,levels=3"),
        ("fattree:levels=2", 64, "fattree:arity=8,levels=2"),
        ("fattree:arity=2", 16, "fattree:arity=2,levels=4"),
    ],
)
def test_a_bare_name_takes_its_shape_from_the_ranks(spec, ranks, name):
    assert topology.resolve(spec, ranks).name == name


def test_only_a_written_size_fixes_the_ranks():
    assert [topology.fixed_ranks(name) for name in topology.names()] == [None] * len(topology.names())
    assert topology.fixed_ranks("fattree:arity=4") is None
    assert topology.fixed_ranks("fattree:arity=4,levels=2") == topology.fixed_ranks("mesh:4x4") == 16


def test_grids_route_along_the_last_axis_first_and_upwards_on_a_tie():
    assert topology.resolve("mesh:3x3").route(0, 8) == [0, 1, 2, 5, 8]
    assert topology.resolve("ring:4").route(3, 1) == [3, 0, 1]


def test_no_shift_on_a_fat_tree_uses_a_channel_twice():
    net = topology.resolve("fattree:arity=3,levels=3")
    for shift in range(1, net.ranks):
        hops = [hop for rank in range(27) for hop in pairwise(net.route(rank, (rank + shift) % 27))]
        assert len(set(hops)) == len(hops)


@pytest.mark.parametrize("name", topology.names())
def test_a_million_ranks_need_no_table(name):
    net = topology.resolve(name, 2**20)
    assert len(net.route(5, 2**20 - 1)) - 1 == net.distances(5, 2**20 - 1)
    assert net.metrics()["ranks"] == 2**20
    assert pickle.loads(pickle.dumps(net)) == net
    assert len(pickle.dumps(net)) < 1000
    assert topology.summary(name)


def test_fingerprints_follow_the_wiring_and_not_the_spelling():
    assert topology.resolve("mesh", 16).fingerprint == topology.resolve("mesh:4x4").fingerprint
    assert len({topology.resolve(name, 16).fingerprint for name in topology.names()}) == len(topology.names())


@pytest.mark.parametrize(
    ("spec", "ranks"), [("hypercube", 6), ("fattree", 6), ("fattree:arity=4", 8), ("mesh:4x4", 8)]
)
def test_an_impossible_size_is_unsupported(spec, ranks):
    with pytest.raises(UnsupportedError, match=str(ranks)):
        topology.resolve(spec, ranks)


@pytest.mark.parametrize(
    ("spec", "ranks", "says"),
    [
        ("tours", 4, "Did you mean 'torus'"),
        ("ring", None, "has no size"),
        ("ring", 0, "whole number"),
        ("ring", 2.5, "whole number"),
        ("ring:size=4", None, "takes no options"),
        ("mesh:4x", None, "a side is ''"),
        ("mesh:4x0", None, "a side is '0'"),
        ("mesh:4x4,dims=3", None, "twice"),
        ("mesh:100000x100000", None, "more than"),
        ("hypercube:64", None, "number of dimensions"),
        ("fattree:4", None, "arity=4,levels=2"),
        ("fattree:arity=1,levels=2", None, "from 2"),
        ("fattree:arty=2", 4, "Did you mean 'arity'"),
        (7, 4, "not a topology"),
    ],
)
def test_a_mistake_is_explained_and_not_skipped(spec, ranks, says):
    with pytest.raises(UsageError, match=says) as caught:
        topology.resolve(spec, ranks)
    assert not isinstance(caught.value, UnsupportedError)


def test_a_route_needs_ranks_at_both_ends():
    with pytest.raises(UsageError, match="no rank 4"):
        topology.resolve("fattree:arity=2,levels=2").route(0, 4)


def test_routing_imports_nothing_heavy():
    script = (
        "import sys; from hoplab import topology; topology.resolve('torus', 9).route(0, 8); "
        "print(sorted({'numba', 'scipy', 'networkx', 'pandas'} & set(sys.modules)))"
    )
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert child.stdout == "[]\n"
