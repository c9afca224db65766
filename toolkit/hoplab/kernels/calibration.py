"""What engines time to calibrate a network: single messages and local copies, and no collective."""

import ctypes
from functools import partial
from typing import Any

import numpy as np

from hoplab.apis.executor import Instruction, Scratch, Script, execute
from hoplab.kernels import memory
from hoplab.kernels.cases import Samples
from hoplab.kernels.measure import Field
from hoplab.kernels.timing import Contender
from hoplab.native.combine import combiner
from hoplab.native.jit import routine
from hoplab.native.libc import now_ns
from hoplab.native.memory import copy, fill
from hoplab.native.structs import Struct
from hoplab.native.upcalls import FAILED, checked
from hoplab.schedule.plan import Buffer, Do

_WAITING = ctypes.create_string_buffer(b"for rank {}")


class Probe(Struct):
    """Messages go through the executor, since running a plan's steps is part of what each costs."""

    script: Script
    meeting: Script  # An exchange of nothing.
    first: int
    second: int
    nbytes: int


@routine
def exchange(it: Probe, warm: int, calls: int) -> int:
    """Both ranks send at once, each what it has just received."""
    out, got, start = it.first, it.second, 0
    for index in range(-warm, calls):
        start = now_ns() if index == 0 else start
        if execute(it.script, out, got) == FAILED:
            return FAILED
        out, got = got, out
    return now_ns() - start


@routine
def alone(it: Probe, warm: int, calls: int) -> int:
    """Rank 0 sends what it has just written."""
    elapsed = 0
    for index in range(-warm, calls):
        fill(it.first, 0x40 + (index & 1), it.nbytes)
        if execute(it.meeting, 0, 0) == FAILED:
            return FAILED
        before, start = now_ns(), now_ns()
        if execute(it.script, it.first, it.second) == FAILED:
            return FAILED
        elapsed += (now_ns() - 2 * start + before) * (index >= 0)
    return max(elapsed, 0)


@routine
def local_copy(it: Probe, warm: int, calls: int) -> int:
    start = 0
    for index in range(-warm, calls):
        start = now_ns() if index == 0 else start
        copy(it.second, it.first, it.nbytes)
    return now_ns() - start


def _script(node: Any, moves: list[Do], nbytes: int) -> Script:
    """Begin each move with the other rank, and then wait for each."""
    station, waits = node.station, [Do.WAIT] * len(moves)
    steps, tickets = Instruction.allocate(2 * len(moves)), np.zeros(len(moves), np.int64)
    station.for_this_call[steps.address] = steps, tickets
    buffers = {"source_buffer": Buffer.OUT, "operand_buffer": Buffer.OUT, "target_buffer": Buffer.GOT}
    for index, do in enumerate(moves + waits):
        steps.at(index).update(do=do, peer=1 - node.rank, slot=index % len(moves), nbytes=nbytes, **buffers)
    return station.new(
        Script,
        channel=node.comm.channel,
        instructions=steps,
        count=2 * len(moves),
        tickets=tickets.ctypes.data,
        scratch=station.new(Scratch),
        combine=combiner("sum", np.dtype(np.float64)),
        what=ctypes.addressof(_WAITING),
    )


def measure(node: Any, sizes: list[int], rounds: int, transport: str | None) -> dict[str, list[Samples]]:
    """Each pattern's samples at each size, all interleaved."""
    node.use(transport)
    both = [Do.SEND, Do.RECV]
    patterns = {
        "alone": (alone, [Do.RECV if node.rank else Do.SEND]),
        "reduced": (alone, [Do.RECV_REDUCE if node.rank else Do.SEND]),
        "exchange": (exchange, both),
        "copy": (local_copy, both),
    }
    found: dict[str, list[Samples]] = {name: [] for name in patterns}
    buffers = [memory.shared_bytes(node, max(sizes)) for _ in range(2)]
    places = dict(zip(("first", "second"), (buffer.ctypes.data for buffer in buffers), strict=True))
    meeting = _script(node, both, 0)
    with Field(node, rounds) as field:
        for name, (loop, moves) in patterns.items():
            for size in sizes:
                probe = Probe.allocate(
                    script=_script(node, moves, size), meeting=meeting, nbytes=size, **places
                )
                run = partial(lambda *arguments, loop: checked(loop(*arguments)), probe, loop=loop)
                found[name].append(field.admit(Contender(run, 1, Samples()), verified=True))
    return found
