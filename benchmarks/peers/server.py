"""server.c's ping-pong and allreduce, through mpi4py or numba-mpi. It runs without hoplab."""

import signal
import socket
import sys
import time

import numpy as np
from mpi4py import MPI

from benchmarks.peers.plain import Loops, loops_over, timed
from benchmarks.peers.protocol import REPLY, REQUEST, Request

ORPHAN_SECONDS = 300  # Give up if no engine ever connects.
world = MPI.COMM_WORLD


def open_loops(binding: str) -> Loops:
    if binding == "mpi4py":
        return loops_over(world.Send, world.Recv, world.Allreduce)
    import numba
    import numba_mpi

    loops = loops_over(numba_mpi.send, numba_mpi.recv, numba_mpi.allreduce)
    return {name: numba.njit(loop) for name, loop in loops.items()}


def off_core_ns() -> int:
    return time.monotonic_ns() - time.thread_time_ns()


def serve(binding: str, folder: str) -> None:
    loops = open_loops(binding)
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
        lost_before = off_core_ns()
        timed_ns = timed(loops, request, world.rank, *buffers)
        engine.write(REPLY.pack(timed_ns, off_core_ns() - lost_before))
        if request.with_data:
            engine.writelines(buffer.data for buffer in buffers)
        engine.flush()


if __name__ == "__main__":
    serve(*sys.argv[1:])
