"""Operations that a schedule leaves unsaid, added to its program."""

from dataclasses import replace

import numpy as np

from hoplab.schedule import ragged
from hoplab.schedule.program import Op, Program


def with_own_copies(program: Program) -> Program:
    """A program with its `kept_bytes` as operations, which need nothing and which nothing needs."""
    if program.kept_bytes is None or not program.kept_bytes.any():
        return replace(program, kept_bytes=None)
    copies = program.kept_bytes > 0
    at, shift = program.rank_start[1:][copies], ragged.starts(copies)
    rank = np.repeat(np.arange(program.ranks), np.diff(program.rank_start))
    return replace(
        program,
        rank_start=program.rank_start + shift,
        kind=np.insert(program.kind, at, Op.COPY),
        peer=np.insert(program.peer, at, -1),
        tag=np.insert(program.tag, at, 0),
        amount=np.insert(program.amount, at, program.kept_bytes[copies]),
        step=np.insert(program.step, at, 0),
        need_start=np.insert(program.need_start, at, program.need_start[at]),
        needs=program.needs + shift[rank[program.needs]],
        path_start=np.insert(program.path_start, at, program.path_start[at]),
        kept_bytes=None,
    )


def delayed(program: Program, delays_ns: np.ndarray) -> Program:
    """A program with a computation that all else waits for, at the start of each rank that has a delay."""
    if not delays_ns.any():
        return program
    late = delays_ns > 0
    at, rank = program.rank_start[:-1][late], np.repeat(np.arange(program.ranks), np.diff(program.rank_start))
    rank_start = program.rank_start + ragged.starts(late)
    need_count = np.diff(program.need_start)
    first = np.flatnonzero(late[rank] & (need_count == 0))
    need_count[first] = 1
    moved = np.arange(len(program)) + np.cumsum(late)[rank]
    return replace(
        program,
        rank_start=rank_start,
        kind=np.insert(program.kind, at, Op.COMPUTE),
        peer=np.insert(program.peer, at, -1),
        tag=np.insert(program.tag, at, 0),
        amount=np.insert(program.amount, at, delays_ns[late]),
        step=np.insert(program.step, at, 0),
        need_start=ragged.starts(np.insert(need_count, at, 0)),
        needs=np.insert(moved[program.needs], program.need_start[first], rank_start[rank[first]]),
        path_start=np.insert(program.path_start, at, program.path_start[at]),
    )
