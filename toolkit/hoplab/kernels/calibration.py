"""What engines time to calibrate a network: single messages and local copies, and no collective."""

from functools import partial
from typing import Any

import numpy as np

from hoplab.apis.channel import Channel, post_recv, post_send, wait
from hoplab.kernels import memory
from hoplab.kernels.cases import Samples
from hoplab.kernels.measure import Field
from hoplab.kernels.timing import Contender
from hoplab.native.combine import combiner
from hoplab.native.jit import inner, routine
from hoplab.native.libc import now_ns
from hoplab.native.memory import copy, fill
from hoplab.native.structs import Struct
from hoplab.native.upcalls import FAILED, checked
from hoplab.native.words import call


class Probe(Struct):
    channel: Channel
    peer: int
    first: int
    second: int
    nbytes: int
    combine: int


@inner
def _swap(it: Probe, out: int, got: int, nbytes: int) -> int:
    sending, receiving = (
        post_send(it.channel, it.peer, 0, out, nbytes),
        post_recv(it.channel, it.peer, 0, got, nbytes),
    )
    if wait(it.channel, receiving, "for rank {}", it.peer) == FAILED:
        return FAILED
    return wait(it.channel, sending, "for rank {}", it.peer)


@routine
def exchange(it: Probe, warm: int, calls: int) -> int:
    """Both ranks send at once, each what it has just received."""
    out, got, start = it.first, it.second, 0
    for index in range(-warm, calls):
        start = now_ns() if index == 0 else start
        if _swap(it, out, got, it.nbytes) == FAILED:
            return FAILED
        out, got = got, out
    return now_ns() - start


@routine
def alone(it: Probe, warm: int, calls: int) -> int:
    """Rank 0 sends what it has just written. With `combine`, rank 1 adds it to its own."""
    channel, elapsed = it.channel, 0
    for index in range(-warm, calls):
        fill(it.first, 0x40 + (index & 1), it.nbytes)
        if _swap(it, 0, 0, 0) == FAILED:
            return FAILED
        before, start = now_ns(), now_ns()
        if it.peer:
            ticket = post_send(channel, 1, 0, it.first, it.nbytes)
        else:
            ticket = call(channel.post_reduce, channel, 0, 0, it.second, it.nbytes, it.combine, it.first)
        if wait(channel, ticket, "for rank {}", it.peer) == FAILED:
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


def measure(node: Any, sizes: list[int], rounds: int, transport: str | None) -> dict[str, list[Samples]]:
    """Each pattern's samples at each size, all interleaved."""
    node.use(transport)
    add = combiner("sum", np.dtype(np.float64))
    patterns = {
        "alone": (alone, 0),
        "reduced": (alone, add),
        "exchange": (exchange, 0),
        "copy": (local_copy, 0),
    }
    found: dict[str, list[Samples]] = {name: [] for name in patterns}
    buffers = [memory.shared_bytes(node, max(sizes)) for _ in range(2)]
    places = dict(zip(("first", "second"), (buffer.ctypes.data for buffer in buffers), strict=True))
    with Field(node, rounds) as field:
        for name, (loop, combine) in patterns.items():
            for size in sizes:
                probe = Probe.allocate(
                    channel=node.comm.channel, peer=1 - node.rank, nbytes=size, combine=combine, **places
                )
                run = partial(lambda *arguments, loop: checked(loop(*arguments)), probe, loop=loop)
                found[name].append(field.admit(Contender(run, 1, Samples()), verified=True))
    return found
