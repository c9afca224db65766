"""Time a cache line's crossing between the cores of ranks 0 and 1: the machine's mood at this moment."""

import math
from typing import Any

from hoplab.kernels.team import Team
from hoplab.native.jit import routine
from hoplab.native.libc import now_ns
from hoplab.native.structs import Atomic, Struct
from hoplab.native.upcalls import FAILED, checked
from hoplab.transports.endpoint import Endpoint
from hoplab.transports.progress import progress
from hoplab.transports.shm import SPARE_AT

LAPS = 4  # The quickest counts, so one that was interrupted, or began before the other rank, does not.
CROSSINGS = 64  # In a lap: the clock adds under a nanosecond to each.
PATIENT_SPINS = 10_000  # Far longer than a crossing. Only then look for Stop, and serve other ranks.


class Line(Struct):
    count: Atomic


@routine
def _bounce(endpoint: Endpoint, line: Line) -> int:
    """Ranks 0 and 1 take turns to count. Returns the nanoseconds of the quickest lap."""
    quickest = 1 << 62
    for lap in range(LAPS):
        start = now_ns()
        for count in range(lap * CROSSINGS + endpoint.rank, (lap + 1) * CROSSINGS, 2):
            spins = 0
            while line.count != count:
                spins += 1
                if spins > PATIENT_SPINS and progress(endpoint) == FAILED:
                    return FAILED
            line.count = count + 1
        quickest = min(quickest, now_ns() - start)
    return quickest


def crossing_ns(node: Any, team: Team) -> float:
    """All ranks call this, and it begins with a barrier. Only rank 0 gets an answer; the others get NaN."""
    segments = node.station.shm.segments
    if not (node.pinned and team.size > 1 and team.rank < 2 and 1 - team.rank in segments):
        team.barrier()
        return math.nan
    line = Line(segments[0].address + SPARE_AT)
    if team.rank == 0:
        line.count = 0
    team.barrier()
    lap_ns = checked(_bounce(node.comm.endpoint, line))
    return lap_ns / CROSSINGS if team.rank == 0 else math.nan
