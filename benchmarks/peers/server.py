"""server.c's ping-pong and allreduce, through mpi4py. It runs in a peer's environment, without hoplab."""

import signal
import socket
import sys
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from benchmarks.peers.protocol import OPERATIONS, REPLY, REQUEST, Request

ORPHAN_SECONDS = 300  # Give up if no engine ever connects.
world = MPI.COMM_WORLD


def pingpong(request: Request, first: np.ndarray, second: np.ndarray, calls: int) -> None:
    peer, message = 1 - world.rank, first[: request.size_bytes]
    go, back = (world.Send, world.Recv) if request.leads else (world.Recv, world.Send)
    for _ in range(calls):
        go(message, peer)
        back(message, peer)


def allreduce(request: Request, first: np.ndarray, second: np.ndarray, calls: int) -> None:
    dtype = np.uint8 if request.size_bytes % 8 else np.float64
    out, got, call = first.view(dtype), second.view(dtype), world.Allreduce
    for _ in range(calls):
        call(out, got)
        out, got = got, out


LOOPS: dict[str, Callable[..., None]] = {"pingpong": pingpong, "allreduce": allreduce}


def off_core_ns() -> int:
    return time.monotonic_ns() - time.thread_time_ns()


def serve(folder: str) -> None:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{folder}/{world.rank}")
    listener.listen(1)
    signal.alarm(ORPHAN_SECONDS)
    engine = listener.accept()[0].makefile("rwb")
    signal.alarm(0)
    buffers = [np.zeros(0, np.uint8)] * 2
    while message := engine.read(REQUEST.size):
        request = Request(*REQUEST.unpack(message))
        sizes = [request.first_bytes, request.second_bytes]
        if sizes != [len(buffer) for buffer in buffers]:
            buffers = [np.zeros(size, np.uint8) for size in sizes]
        if request.with_data:
            for buffer in buffers:
                engine.readinto(buffer.data)
        loop, lost_before = LOOPS[OPERATIONS[request.operation]], off_core_ns()
        loop(request, *buffers, request.warm)
        start = time.monotonic_ns()
        loop(request, *buffers, request.calls)
        engine.write(REPLY.pack(time.monotonic_ns() - start, off_core_ns() - lost_before))
        if request.with_data:
            engine.writelines(buffer.data for buffer in buffers)
        engine.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
