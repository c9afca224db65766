"""Workloads as a user of `comm` would write them, in place of the loops that go through its channel."""

from hoplab.apis.messages import Circle, recv, send
from hoplab.native.jit import routine
from hoplab.native.libc import now_ns
from hoplab.native.spans import BYTES
from hoplab.native.upcalls import FAILED


@routine
def pingpong(handle: int, buffer: int, size_bytes: int, leads: int, warm: int, calls: int) -> int:
    comm, start = Circle(handle), 0
    peer = 1 - comm.rank
    for call in range(-warm, calls):
        if call == 0:
            start = now_ns()
        if not leads and recv(comm, buffer, size_bytes, BYTES, peer, 0) == FAILED:
            return FAILED
        if send(comm, buffer, size_bytes, BYTES, peer, 0) == FAILED:
            return FAILED
        if leads and recv(comm, buffer, size_bytes, BYTES, peer, 0) == FAILED:
            return FAILED
    return now_ns() - start
