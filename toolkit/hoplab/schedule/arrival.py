"""Skew: some ranks come late to a collective, alike in a measurement and in a simulation."""

from dataclasses import replace

import numpy as np

from hoplab.errors import UsageError
from hoplab.schedule import ragged
from hoplab.schedule.program import Op, Program
from hoplab.units import format_time, parse_time_ns

LATE_ONE_IN = 4  # A minority, so that the others can get work done while they wait.
LONGEST_SKEW_NS = 1_000_000_000  # Every timed call waits it out.


def read_skew(item: object) -> list[str]:
    """One of a study's skews, spelt in one way: `0.01 ms` is `10us`."""
    delay_ns = round(parse_time_ns(str(item)))
    if delay_ns > LONGEST_SKEW_NS:
        raise UsageError(f"the skew {item!r} is too long. Give at most {format_time(LONGEST_SKEW_NS / 1e3)}.")
    scale, unit = next(pair for pair in ((10**6, "ms"), (10**3, "us"), (1, "ns")) if delay_ns % pair[0] == 0)
    return [f"{delay_ns // scale}{unit}" if delay_ns else "0us"]


def delays_ns(ranks: int, skew: str | None, seed: int | None) -> np.ndarray:
    """How late each rank is: a quarter of them, chosen by the seed, by the whole skew."""
    delays = np.zeros(ranks, np.int64)
    if skew is not None:
        late = np.random.default_rng(seed or 0).permutation(ranks)[: -(-ranks // LATE_ONE_IN)]
        delays[late] = round(parse_time_ns(skew))
    return delays


def skewed(program: Program, skew: str | None, seed: int | None) -> Program:
    """A schedule's program, with a computation that all else waits for at the start of each late rank."""
    delays = delays_ns(program.ranks, skew, seed)
    if not delays.any():
        return program
    late = delays > 0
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
        amount=np.insert(program.amount, at, delays[late]),
        step=np.insert(program.step, at, 0),
        need_start=ragged.starts(np.insert(need_count, at, 0)),
        needs=np.insert(moved[program.needs], program.need_start[first], rank_start[rank[first]]),
        path_start=np.insert(program.path_start, at, program.path_start[at]),
    )
