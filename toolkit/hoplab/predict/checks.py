"""What is wrong with a program: before it is simulated, and when it never ends."""

from itertools import pairwise

import numpy as np

from hoplab.errors import DeadlockError, UsageError
from hoplab.schedule.program import Op, Program
from hoplab.topology import Topology

SHOWN_RANKS = 6  # As much of a deadlock as fits in a readable message.


def check(program: Program, topology: Topology) -> None:
    """Refuse a program that points outside itself or its topology. Compiled code checks no index."""
    operations = len(program)
    if any(len(column) != operations for column in (program.peer, program.tag, program.amount, program.step)):
        raise UsageError("the program's columns differ in length. Give each one entry an operation.")
    _check_starts("rank_start", program.rank_start, program.ranks, operations)
    _check_starts("need_start", program.need_start, operations, len(program.needs))
    _check_range("kind", program.kind, len(Op) - 1)
    _check_range("amount", program.amount, np.iinfo(np.int64).max)
    _check_range("peer", program.peer[program.kind <= Op.RECV], program.ranks - 1)
    _check_range("need", program.needs, operations - 1)
    if len(program.path_nodes):
        _check_starts("path_start", program.path_start, operations, len(program.path_nodes))
        _check_paths(program, topology)


def _check_starts(name: str, starts: np.ndarray, groups: int, total: int) -> None:
    if len(starts) != groups + 1 or starts[0] or starts[-1] != total or np.any(starts[1:] < starts[:-1]):
        raise UsageError(
            f"the program's {name} is malformed. Give {groups + 1} entries, from 0 up to {total}."
        )


def _check_range(name: str, values: np.ndarray, most: int) -> None:
    for value in (values.min(), values.max()) if len(values) else ():
        if not 0 <= value <= most:
            raise UsageError(f"the program has the {name} {value}. Keep it between 0 and {most}.")


def _check_paths(program: Program, topology: Topology) -> None:
    sends = np.flatnonzero((np.diff(program.path_start) > 0) & (program.kind == Op.SEND))
    columns = (
        _owners(program, sends),
        program.peer[sends],
        *(program.path_start[sends + end] for end in (0, 1)),
    )
    nodes, linked = program.path_nodes.tolist(), set()
    for source, target, start, end in zip(*(column.tolist() for column in columns), strict=True):
        path = nodes[start:end]
        if (path[0], path[-1]) != (source, target) or len(set(path)) < len(path):
            raise UsageError(
                f"the path {path} must lead from rank {source} to rank {target}, and pass no node twice."
            )
        for channel in pairwise(path):
            if channel not in linked and not topology.linked(*channel):
                raise UsageError(
                    f"the path {path} goes from node {channel[0]} to node {channel[1]}, which {topology} "
                    "does not link. Use the topology that the schedule was made for."
                )
            linked.add(channel)


def _owners(program: Program, operations: np.ndarray) -> np.ndarray:
    return np.searchsorted(program.rank_start, operations, side="right") - 1


def deadlock(program: Program, done: np.ndarray, started: np.ndarray) -> DeadlockError:
    """Follow who waits for whom, until the chain closes or ends."""
    receives = np.flatnonzero((program.kind == Op.RECV) & started & ~done)
    if not len(receives):
        rank = _owners(program, np.flatnonzero(~done)[:1])[0]
        return DeadlockError(
            f"the program deadlocks: an operation of rank {rank} needs itself, through others or through "
            "a later step. Remove one of those dependencies."
        )
    ranks, first = np.unique(_owners(program, receives), return_index=True)
    waiting = dict(zip(ranks.tolist(), receives[first].tolist(), strict=True))
    chain, rank = [], int(ranks[0])
    while rank in waiting:
        receive = waiting.pop(rank)
        chain.append(f"rank {rank} waits for rank {program.peer[receive]} (tag {program.tag[receive]})")
        rank = int(program.peer[receive])
    if len(chain) > SHOWN_RANKS:
        chain[SHOWN_RANKS - 2 : -1] = [f"{len(chain) - SHOWN_RANKS + 1:,} more do likewise"]
    if rank in ranks:
        remedy = "which closes a cycle. Let one of them send before it waits."
    else:
        remedy = "which does not send that message. Check the peers, the tags and the steps."
    return DeadlockError(f"the program deadlocks: {', '.join(chain)}, {remedy}")
