"""Lab 7: routes, loads and placements on a mesh, held against hoplab's own."""

from collections import Counter
from itertools import pairwise, product
from typing import Any

import numpy as np

from hoplab import topology
from hoplab.course.answers import whole_numbers
from hoplab.course.exercise import exercise, number, require
from hoplab.lab import Lab


def _mesh(side: int) -> topology.Topology:
    return topology.resolve(f"mesh:{side}x{side}", None)


@exercise(
    "Route a message",
    "A hop along a row adds or subtracts 1. A hop along a column adds or subtracts `side`.",
    "Start with [source]. Append a neighbour while the column is wrong, and then while the row is.",
)
def route(answer: Any, lab: Lab) -> str:
    for side in (4, 5):
        mesh = _mesh(side)
        for source, target in product(range(mesh.ranks), reversed(range(mesh.ranks))):
            call, expected = f"route({side}, {source}, {target})", mesh.route(source, target)
            found = whole_numbers(answer(side, source, target), call)
            require(found == expected, f"{call} gives {found}, but the message takes {expected}.")
    return "Right for every pair of nodes on two meshes."


@exercise(
    "Find the bottleneck",
    "A channel is a pair of consecutive nodes on a route. (3, 4) and (4, 3) are different channels.",
    "pairwise(route(side, source, target)) gives a message's channels, and a Counter adds them up.",
)
def congestion(answer: Any, lab: Lab) -> str:
    patterns = {
        "0 → 3 and 3 → 0": (4, [(0, 3), (3, 0)]),
        "4 → 6 and 1 → 9, which meet at a node": (4, [(4, 6), (1, 9)]),
        "0 → 1 twice": (4, [(0, 1), (0, 1)]),
        "a transpose": (8, [(node, node % 8 * 8 + node // 8) for node in range(64)]),
        "everyone to node 0": (5, [(node, 0) for node in range(1, 25)]),
        "a shuffle": (6, list(enumerate(np.random.default_rng(7).permutation(36).tolist()))),
    }
    for name, (side, messages) in patterns.items():
        mesh = _mesh(side)
        load = Counter(channel for message in messages for channel in pairwise(mesh.route(*message)))
        (((tail, head), most),) = load.most_common(1)
        found = number(answer(side, list(messages)), "congestion")
        require(
            found == most,
            f"On a {side}×{side} mesh with {name}, you find {found:g}. "
            f"The channel {tail} → {head} carries {most}, and none carries more.",
        )
    return f"Right for all {len(patterns)} patterns."


@exercise(
    "A floor under every alltoall",
    "A rank sends ranks − 1 blocks, and each takes size · beta at its port.",
    "Each rank of one half has a block for each rank of the other. `bisection` channels share these.",
)
def floor_time(answer: Any, lab: Lab) -> str:
    for (ranks, bisection), (size, beta) in product(
        ((64, 8), (64, 32), (16, 2), (1024, 64), (4, 2)), ((1000, 0.001), (4096, 0.004))
    ):
        call = f"floor_time({ranks}, {bisection}, {size}, {beta})"
        found = number(answer(ranks, bisection, size, beta), call)
        blocks, limit = max((ranks - 1, "a rank's port"), (ranks**2 / 4 / bisection, "the bisection"))
        require(
            np.isclose(found, blocks * size * beta),
            f"{call} gives {found:g}. The limit there is {limit}, which needs {blocks * size * beta:g}.",
        )
    return "Right both where the ports limit and where the bisection does."


@exercise(
    "Lay a ring on a mesh",
    "Draw it for side = 4 first. The snake needs a free lane in which to come home.",
    "Snake through all columns but column 0, and then go back up column 0.",
)
def ring_nodes(answer: Any, lab: Lab) -> str:
    for side in (4, 2, 6, 8, 16):
        call, mesh = f"ring_nodes({side})", _mesh(side)
        nodes = whole_numbers(answer(side), call)
        require(
            sorted(nodes) == list(range(mesh.ranks)),
            f"{call} must name each node from 0 to {mesh.ranks - 1} once, but gives {nodes!s:.200}.",
        )
        for rank, (node, following) in enumerate(pairwise([*nodes, nodes[0]])):
            require(
                (hops := len(mesh.route(node, following)) - 1) == 1,
                f"In {call}, rank {rank} on node {node} is {hops} hops from the next, on node {following}.",
            )
    return "Every message takes one hop, on meshes of 4 to 256 nodes."
