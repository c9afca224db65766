"""Replays the JSON of `hoplab synthesize` on a NetworkX graph, sharing no code with hoplab's own checks."""

import json
import random
from collections import Counter, defaultdict
from itertools import pairwise, product

import networkx as nx


def graph_of(topology):
    graph = nx.MultiDiGraph()
    graph.add_nodes_from(range(topology.ranks))
    for source, target, width, _ in zip(*topology.channel_list(), strict=True):
        graph.add_edges_from([(int(source), int(target))] * width)
    return graph


def shuffled(graph, seed=1):
    numbers = random.Random(seed).sample(range(len(graph)), len(graph))
    return nx.relabel_nodes(graph, dict(zip(graph, numbers, strict=True)))


def replay(found, graph):
    """Each rank's copy of a block is the list of the ranks that have contributed to it."""
    told = found if isinstance(found, dict) else json.loads("".join(found.json_lines()))
    graph, held, wanted = graph.to_directed(), *_conditions(told)
    for step in told["steps"]:
        assert step, "an empty step"
        paths = [message["path"] for message in step]
        for hop, load in Counter(hop for path in paths for hop in pairwise(path)).items():
            assert load <= graph.number_of_edges(*hop), f"contention on {hop}"
        if told["ports"] != "all":
            assert all(max(Counter(path[end] for path in paths).values()) <= told["ports"] for end in (0, -1))
        if told["switching"] == "store-and-forward":
            assert all(node >= told["ranks"] for path in paths for node in path[1:-1])
        arriving = []
        for message in step:
            ((owner, index),) = message["blocks"]
            block = owner, index, message.get("chunk", 0)
            assert held[message["path"][0], block], f"{message} sends what it lacks"
            arriving.append((message, block, held[message["path"][0], block]))
        for message, block, value in arriving:
            cell = message["path"][-1], block
            held[cell] = sorted(value + held[cell]) if message.get("reduce") else value
    assert all(held[cell] == value for cell, value in wanted.items())
    assert len(told["steps"]) == told["lower_bound"] + told["gap"] >= told["lower_bound"]
    return len(told["steps"])


def _conditions(told):
    operation, root, everyone = told["operation"], told["root"], list(range(told["ranks"]))
    held, wanted = defaultdict(list), {}
    owners = [root] if operation in ("bcast", "scatter", "reduce") else everyone
    for owner, chunk, rank in product(owners, range(told["chunks"]), everyone):
        block = (owner, rank, chunk) if operation in ("scatter", "alltoall") else (owner, chunk, 0)
        reduces = "reduce" in operation
        holder = rank if reduces else owner
        held[holder, block] = [holder]
        receiver = {"gather": root, "reduce": root, "reduce_scatter": owner}.get(operation, rank)
        wanted[receiver, block] = everyone if reduces else [owner]
    return held, wanted
