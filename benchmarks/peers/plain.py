"""server.c's ping-pong and allreduce in Python, over any library's three calls. It needs no hoplab."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from benchmarks.peers.protocol import OPERATIONS, Request

Call = Callable[..., Any]
Loops = Mapping[str, Call]


def loops_over(send: Call, recv: Call, reduce: Call) -> Loops:
    def pingpong(message: np.ndarray, peer: int, leads: int, calls: int) -> None:
        if leads:
            for _ in range(calls):
                send(message, peer)
                recv(message, peer)
        else:
            for _ in range(calls):
                recv(message, peer)
                send(message, peer)

    def allreduce(out: np.ndarray, got: np.ndarray, calls: int) -> None:
        for _ in range(calls):
            reduce(out, got)
            out, got = got, out

    return {"pingpong": pingpong, "allreduce": allreduce}


def timed(loops: Loops, request: Request, rank: int, first: np.ndarray, second: np.ndarray) -> int:
    """The nanoseconds of a batch, after its warm-up."""
    operation, dtype = OPERATIONS[request.operation], np.uint8 if request.size_bytes % 8 else np.float64
    arguments: tuple[Any, ...] = (first[: request.size_bytes], 1 - rank, int(request.leads))
    if operation == "allreduce":
        arguments = (first.view(dtype), second.view(dtype))
    loops[operation](*arguments, request.warm)
    start = time.monotonic_ns()
    loops[operation](*arguments, request.calls)
    return time.monotonic_ns() - start
