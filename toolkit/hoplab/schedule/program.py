"""All ranks' sends, receives and computations, in bytes, with their dependencies."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from hoplab.schedule import ragged
from hoplab.schedule.schedule import Schedule

# When both of two successive steps give a rank more operations than this, they meet in one empty
# computation, so that dependencies grow with the sum of the two counts and not with their product.
JOIN_ABOVE = 3
ANY = -1  # As a RECV's peer or tag: whichever message comes first.


class Op(IntEnum):
    SEND = 0
    RECV = 1
    REDUCE = 2
    COPY = 3
    COMPUTE = 4


@dataclass(frozen=True, eq=False)
class Program:
    """Operations grouped by rank: rank `r` has `rank_start[r]:rank_start[r + 1]`.

    Messages match first in, first out for each (source, target, tag).
    """

    rank_start: np.ndarray  # int64
    kind: np.ndarray  # int8: an Op.
    peer: np.ndarray  # int32: the other end of a SEND or RECV, else -1.
    tag: np.ndarray  # int32
    amount: np.ndarray  # int64: bytes, or nanoseconds for COMPUTE.
    step: np.ndarray  # int32

    # Operation `i` starts once `needs[need_start[i]:need_start[i + 1]]`, all of its own rank, are complete.
    need_start: np.ndarray  # int64
    needs: np.ndarray  # int64

    # A SEND passes `path_nodes[path_start[i]:path_start[i + 1]]`, ends included; if none, it is routed.
    path_start: np.ndarray  # int64
    path_nodes: np.ndarray  # int32

    synchronous: bool = False  # No operation starts until all ranks have completed all earlier steps.
    start_only: np.ndarray | None = None  # bool, for each of `needs`: it is enough that it has started.

    def __len__(self) -> int:
        return len(self.kind)

    @property
    def ranks(self) -> int:
        return len(self.rank_start) - 1


def lower(schedule: Schedule, size_bytes: int, itemsize: int = 1) -> Program:
    """The program of a schedule at one size, in OSU's convention. A message's tag is its step."""
    transfer, kind, rank, group_start = _operations(schedule)
    need_first, need_count = _previous_groups(rank, group_start)
    _reduce_after_receiving(schedule, transfer, kind, need_first, need_count)

    joins = _joins(rank, group_start)
    if len(joins):
        at = group_start[joins]
        joined = ragged.spans(at, group_start[joins + 1] - at)
        joined = joined[need_first[joined] < np.repeat(at, group_start[joins + 1] - at)]
        need_first += np.searchsorted(at, need_first, side="right")
        join_first, join_count = need_first[at], need_count[at]
        join = np.searchsorted(at, joined, side="right") - 1
        need_first[joined], need_count[joined] = at[join] + join, 1
        need_first, need_count = np.insert(need_first, at, join_first), np.insert(need_count, at, join_count)
        transfer, rank = np.insert(transfer, at, transfer[at]), np.insert(rank, at, rank[at])
        kind = np.insert(kind, at, Op.COMPUTE)

    step = schedule.step[transfer]
    peer = (schedule.source + schedule.target)[transfer]
    peer -= rank
    peer[kind > int(Op.RECV)] = -1  # Without int(), NumPy would widen every kind to compare it.
    amount = schedule.transfer_bytes(size_bytes, itemsize)[transfer]
    amount[kind == int(Op.COMPUTE)] = 0
    path_start, path_nodes = _paths(schedule, transfer, kind)
    return Program(
        rank_start=ragged.starts(np.bincount(rank, minlength=schedule.ranks)),
        kind=kind,
        peer=peer,
        tag=step,
        amount=amount,
        step=step,
        need_start=ragged.starts(need_count),
        needs=ragged.spans(need_first, need_count),
        path_start=path_start,
        path_nodes=path_nodes,
        synchronous=schedule.synchronous,
    )


def _operations(schedule: Schedule) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each operation's transfer, kind and rank, in groups of one rank and step; and where they start."""
    remote = schedule.source != schedule.target
    index = np.arange(len(schedule), dtype=np.int32)
    messages, reductions, copies = index[remote], index[schedule.reduces], index[~remote & ~schedule.reduces]
    by_kind = [messages, messages, reductions, copies]
    transfer = np.concatenate(by_kind)
    kind = np.repeat(np.array([Op.SEND, Op.RECV, Op.REDUCE, Op.COPY], np.int8), [len(t) for t in by_kind])
    rank = np.concatenate([schedule.source[messages], schedule.target[transfer[len(messages) :]]])
    group = rank.astype(np.min_scalar_type(-schedule.ranks * (schedule.steps + 1)))
    group *= schedule.steps
    group += schedule.step[transfer]
    order = np.argsort(group, kind="stable")
    return transfer[order], kind[order], rank[order], ragged.group_starts(group[order])


def _previous_groups(rank: np.ndarray, group_start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each operation, the first and the number of those in its rank's last step before."""
    sizes = np.diff(group_start).astype(np.int32)
    group_rank = rank[group_start[:-1]]
    previous = np.zeros_like(sizes)
    previous[1:] = sizes[:-1] * (group_rank[1:] == group_rank[:-1])
    return np.repeat(group_start[:-1] - previous, sizes), np.repeat(previous, sizes)


def _reduce_after_receiving(
    schedule: Schedule, transfer: np.ndarray, kind: np.ndarray, need_first: np.ndarray, need_count: np.ndarray
) -> None:
    reductions = np.flatnonzero(kind == int(Op.REDUCE))
    if not len(reductions):
        return
    receives = np.flatnonzero(kind == int(Op.RECV))
    receive_of = np.full(len(schedule), -1)
    receive_of[transfer[receives]] = receives
    receive = receive_of[transfer[reductions]]
    remote = receive >= 0
    need_first[reductions[remote]], need_count[reductions[remote]] = receive[remote], 1


def _joins(rank: np.ndarray, group_start: np.ndarray) -> np.ndarray:
    """The large groups that follow a large group of the same rank."""
    large = np.diff(group_start) > JOIN_ABOVE
    groups = np.flatnonzero(large[1:] & large[:-1]) + 1
    return groups[rank[group_start[groups]] == rank[group_start[groups - 1]]]


def _paths(schedule: Schedule, transfer: np.ndarray, kind: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(schedule.path_nodes):
        return np.zeros(len(kind) + 1, np.int64), schedule.path_nodes
    lengths = np.diff(schedule.path_start)[transfer] * (kind == int(Op.SEND))
    return ragged.starts(lengths), schedule.path_nodes[ragged.spans(schedule.path_start[transfer], lengths)]
