"""Conjugate gradient on strips of a grid, in NumPy and mpi4py. It runs without hoplab.

A request is the path of a system: its diagonal, its couplings to the east and to the south, b, and the
tolerance. The reply is the nanoseconds that the solve took, and its iterations.
"""

import os
import signal
import socket
import sys
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # As on hoplab's engines: a rank has one core.

import numpy as np
from mpi4py import MPI

ORPHAN_SECONDS = 300
world = MPI.COMM_WORLD


class Strip:
    """Flat, so that every operation runs over contiguous memory and makes no temporary array."""

    def __init__(self, path: str) -> None:
        with np.load(path) as system:
            rows, self.width = system["b"].shape
            mine = slice(rows * world.rank // world.size, rows * (world.rank + 1) // world.size)
            east, south, self.tolerance = system["east"], system["south"], float(system["tolerance"])
            grids = system["diagonal"], system["b"], np.roll(south, 1, 0), np.roll(east, 1, 1), east, south
            self.diagonal, self.b, *bands = (grid[mine].ravel().copy() for grid in grids)
        count, width = len(self.b), self.width
        self.padded, self.spare = np.zeros(count + 2 * width), np.zeros(count)
        self.p, starts = self.padded[width:-width], (0, width - 1, width + 1, 2 * width)
        self.terms = [(band, self.padded[at : at + count]) for band, at in zip(bands, starts, strict=True)]
        self.above = world.rank - 1 if world.rank else MPI.PROC_NULL
        self.below = world.rank + 1 if world.rank + 1 < world.size else MPI.PROC_NULL
        self.x, self.r, self.q, self.total = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(1)

    def multiply(self) -> None:
        p, width = self.p, self.width
        world.Sendrecv(p[:width], self.above, recvbuf=self.padded[-width:], source=self.below)
        world.Sendrecv(p[-width:], self.below, recvbuf=self.padded[:width], source=self.above)
        np.multiply(self.diagonal, p, self.q)
        for band, shifted in self.terms:
            self.q += np.multiply(band, shifted, self.spare)

    def dot(self, first: np.ndarray, second: np.ndarray) -> float:
        self.total[0] = first @ second
        world.Allreduce(MPI.IN_PLACE, self.total)
        return self.total[0]

    def solve(self) -> int:
        x, r, p, q, iterations = self.x, self.r, self.p, self.q, 0
        x[:], r[:], p[:] = 0, self.b, self.b
        gamma = self.dot(r, r)
        goal = gamma * self.tolerance**2
        while gamma > goal:
            self.multiply()
            alpha = gamma / self.dot(p, q)
            x += np.multiply(alpha, p, self.spare)
            r -= np.multiply(alpha, q, self.spare)
            earlier, gamma = gamma, self.dot(r, r)
            p *= gamma / earlier
            p += r
            iterations += 1
        return iterations


def serve(folder: str) -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[world.rank % len(cores)]})
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{folder}/{world.rank}")
    listener.listen(1)
    signal.alarm(ORPHAN_SECONDS)
    line = listener.accept()[0]
    signal.alarm(0)
    for request in line.makefile():
        strip = Strip(request.strip())
        world.Barrier()
        start = time.perf_counter_ns()
        iterations = strip.solve()
        line.sendall(f"{time.perf_counter_ns() - start} {iterations}\n".encode())


if __name__ == "__main__":
    serve(sys.argv[-1])
