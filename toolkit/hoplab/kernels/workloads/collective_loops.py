"""The two compiled loops that time collectives."""

from hoplab.apis.executor import Script, execute
from hoplab.apis.scripts import Group, run_collective
from hoplab.native.jit import inner, routine
from hoplab.native.libc import now_ns
from hoplab.native.memory import fill
from hoplab.native.structs import Struct
from hoplab.native.upcalls import FAILED

FILLER = 0x40  # Repeated, it is an ordinary number of every type: no NaN, and no slow subnormal.


class Repetition(Struct):
    group: Group
    overlay: Script  # Run in place of the call by name, which cannot ask for one.
    barrier: Script
    operation: int  # These three are texts.
    reduction: int
    algorithm: int
    element: int
    first: int
    second: int
    out_bytes: int
    got_bytes: int
    root: int
    out_offset: int
    rewrite_bytes: int


@inner
def _call(it: Repetition, out: int, got: int) -> int:
    if it.overlay:
        return execute(it.overlay, out, got)
    # By name, as a kernel calls it: finding the plan in the cache is part of the time.
    return run_collective(
        it.group,
        it.operation,
        out,
        it.out_bytes,
        it.element,
        got,
        it.got_bytes,
        it.element,
        it.reduction,
        it.root,
        it.algorithm,
    )


@routine
def back_to_back(it: Repetition, warm: int, calls: int) -> int:
    """Each call's input is the output of the one before."""
    first, second, start = it.first, it.second, 0
    for call in range(-warm, calls):
        if call == 0:
            start = now_ns()
        if _call(it, first + it.out_offset, second) == FAILED:
            return FAILED
        first, second = second, first
    return now_ns() - start


@routine
def one_by_one(it: Repetition, warm: int, calls: int) -> int:
    """Each call follows a rewrite of its input and a barrier, neither of which is timed."""
    elapsed = 0
    for call in range(-warm, calls):
        fill(it.first, FILLER + (call & 1), it.rewrite_bytes)
        if execute(it.barrier, 0, 0) == FAILED:
            return FAILED
        before = now_ns()
        start = now_ns()
        if _call(it, it.first, it.second) == FAILED:
            return FAILED
        end = now_ns()
        if call >= 0:
            elapsed += (end - start) - (start - before)  # Less what reading the clock costs.
    return max(elapsed, 0)
