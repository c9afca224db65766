"""How many channels lead from one half of the ranks to the other, at the narrowest."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.sparse import coo_matrix, csgraph

from hoplab.topology.base import MOST_LISTED_CHANNELS, Bisection, Channels, Topology

MOST_ENUMERATED_NODES = 20  # Half a million cuts take a moment.
MOST_ENUMERATED_RANKS = 10  # With many switches, each of 252 halves costs a maximum flow.
MOST_SEARCHED_NODES = 600
SEARCHES = 8


def bisection(topology: Topology) -> Bisection:
    """By formula, else by trying every half, else the best cut that a short search finds."""
    ranks, nodes = topology.ranks, topology.ranks + topology.switches
    known = Bisection(0, exact=True) if ranks == 1 else topology.known_bisection()
    if known and (known.exact or nodes > MOST_SEARCHED_NODES):
        return known
    if topology.channels > MOST_LISTED_CHANNELS:
        return Bisection(ranks // 2 * topology.degree, exact=False)
    channels = topology.channel_list()
    if nodes <= MOST_ENUMERATED_NODES:
        return Bisection(_narrowest_of_all(channels, ranks, nodes), exact=True)
    exact = ranks <= MOST_ENUMERATED_RANKS
    halves = _all_halves(ranks) if exact else _likely_halves(channels, ranks, nodes)
    found = min(_cut(channels, half, ranks, nodes) for half in halves)
    return Bisection(min(found, known.channels) if known else found, exact)


def _narrowest_of_all(channels: Channels, ranks: int, nodes: int) -> int:
    sides = np.arange(1 << nodes, dtype=np.uint32)
    sides = sides[np.isin(np.bitwise_count(sides & (1 << ranks) - 1), (ranks // 2, ranks - ranks // 2))]
    leaving = np.zeros(len(sides), np.int64)
    for source, target, width in zip(*(column.tolist() for column in channels[:3]), strict=True):
        leaving += (sides >> source & ~(sides >> target) & 1) * width
    return int(leaving.min())


def _all_halves(ranks: int) -> Iterator[np.ndarray]:
    for size in {ranks // 2, ranks - ranks // 2}:
        yield from map(np.array, combinations(range(ranks), size))


def _likely_halves(channels: Channels, ranks: int, nodes: int) -> Iterator[np.ndarray]:
    yield np.arange(ranks // 2)
    if nodes > MOST_SEARCHED_NODES:
        return
    import networkx as nx

    graph = nx.empty_graph(nodes)
    graph.add_weighted_edges_from(zip(*(column.tolist() for column in channels[:3]), strict=True))
    for seed in range(SEARCHES):
        side, _ = nx.community.kernighan_lin_bisection(graph, seed=seed)
        yield np.argsort([rank not in side for rank in range(ranks)], kind="stable")[: ranks // 2]


def _cut(channels: Channels, half: np.ndarray, ranks: int, nodes: int) -> int:
    """The maximum flow out of `half` puts each switch on the side where it costs least."""
    merged = np.arange(nodes)
    merged[:ranks] = nodes + 1
    merged[half] = nodes
    source, target = merged[channels.source], merged[channels.target]
    widths = (channels.width * (source != target)).astype(np.int32)
    network = coo_matrix((widths, (source, target)), (nodes + 2, nodes + 2)).tocsr()
    return int(csgraph.maximum_flow(network, nodes, nodes + 1).flow_value)
