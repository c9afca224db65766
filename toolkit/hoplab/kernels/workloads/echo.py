"""`pingpong` and `bandwidth`: ranks 0 and 1 pass a window of messages to and fro.

Each sends on the very buffers that it has just received into, so every message is fresh.
"""

import time
from functools import partial
from typing import Any

import numpy as np

from hoplab.apis import registry
from hoplab.apis.channel import Channel, post_recv, post_send, wait
from hoplab.errors import UnsupportedError
from hoplab.kernels.cases import Case
from hoplab.kernels.workloads.base import Loop, Workload
from hoplab.native import cache
from hoplab.native.jit import inner, routine
from hoplab.native.libc import now_ns
from hoplab.native.memory import load, store
from hoplab.native.structs import Struct
from hoplab.native.upcalls import FAILED, checked
from hoplab.transports.progress import break_off

LARGEST_WINDOW = 64  # OSU's.
WINDOW_BYTES = 4 << 20  # Enough to hide the turn-round. More would time the memory, not the link.
CACHE_LINE_BYTES = 64


class Window(Struct):
    channel: Channel
    peer: int
    buffer: int
    size_bytes: int
    tickets: int  # A word for each message.
    leads: int
    window: int
    stride_bytes: int


@inner
def _leg(state: Window, sends: bool) -> int:
    for index in range(state.window):
        data = state.buffer + index * state.stride_bytes
        if sends:
            ticket = post_send(state.channel, state.peer, 0, data, state.size_bytes)
        else:
            ticket = post_recv(state.channel, state.peer, 0, data, state.size_bytes)
        if ticket == FAILED:
            return FAILED
        store(state.tickets + 8 * index, ticket)
    for index in range(state.window):
        if wait(state.channel, load(state.tickets + 8 * index), "for rank {}'s turn", state.peer) == FAILED:
            return FAILED
    return 0


@routine
def _echo(state: Window, warm: int, calls: int) -> int:
    start = 0
    for leg in range(-2 * warm, 2 * calls):
        if leg == 0:
            start = now_ns()
        if _leg(state, (leg & 1) != state.leads) == FAILED:
            return break_off(state.channel.endpoint)
    return now_ns() - start


class PingPong(Workload):
    """A window of one message."""

    def __init__(self, case: Case, rank: int, ranks: int) -> None:
        super().__init__(case, rank, ranks)
        if case.overlay is not None:
            raise UnsupportedError(f"only collectives run as overlays. Measure {case.operation} on `full`.")
        self.peer, self._leader = 1 - rank, 0
        self.window = self._window()
        self.timed_per_call = 2 * self.window
        self.stride_bytes = case.size_bytes + -case.size_bytes % CACHE_LINE_BYTES
        self.first_bytes = self.window * self.stride_bytes if rank < 2 else 0

    def _window(self) -> int:
        return 1

    def shape(self) -> dict[str, int]:
        return {"leads": self.rank == self._leader, "window": self.window, "stride_bytes": self.stride_bytes}

    def traffic(self) -> tuple[float, float]:
        return (0.5, self.case.size_bytes / 2) if self.rank < 2 else (0, 0)

    def verify(self, loop: Loop) -> bool:
        """Each rank leads once: the leader's buffer would look right even if no echo ever came."""
        right = True
        for self._leader in (1, 0):
            sent = self.pattern(self._leader)
            expected = [(sent.starting_at(index), message) for index, message in enumerate(self._messages())]
            for pattern, message in expected:
                (pattern if self.rank == self._leader else pattern.opposite()).write(message)
            loop(0, 1)
            right &= all(pattern.fills(message) for pattern, message in expected)
        return right

    def compiled_loop(self, node: Any) -> Loop:
        if self.rank > 1:
            return _idle
        loops = f"{registry.get(self.case.api).module}_loops"
        own = getattr(cache.load(loops), self.case.operation, None) if cache.source_of(loops) else None
        buffer, size_bytes = self.first.ctypes.data, self.case.size_bytes
        if own:
            run = partial(own, node.api(self.case.api), buffer, size_bytes)
            return self._timed_by_leader(lambda *calls: checked(run(self.shape()["leads"], *calls)))
        self._tickets = np.zeros(self.window, np.int64)
        state = Window.allocate(channel=node.channel(self.case.api), peer=self.peer, buffer=buffer)
        state.update(size_bytes=size_bytes, tickets=self._tickets.ctypes.data)
        return self._timed_by_leader(lambda *calls: checked(_echo(state.update(**self.shape()), *calls)))

    def python_loop(self, node: Any, link: Any) -> Loop:
        if self.rank > 1:
            return _idle
        # A buffer is not written again until its echo has come, so ZeroMQ need not copy it.
        sends = [partial(link.send, message, self.peer, copy=False) for message in self._messages()]
        receives = [partial(link.recv, message, self.peer) for message in self._messages()]

        def loop(warm: int, calls: int) -> int:
            steps, start = sends + receives if self.rank == self._leader else receives + sends, 0
            for call in range(-warm, calls):
                if call == 0:
                    start = time.monotonic_ns()
                for step in steps:
                    step()
            elapsed = time.monotonic_ns() - start
            # The last echo is read from the follower's buffer, which must not change until it is in.
            (link.send if self.rank == self._leader else link.recv)(self.first[:0], self.peer)
            return elapsed

        return self._timed_by_leader(loop)

    def _timed_by_leader(self, loop: Loop) -> Loop:
        """Only the leader sees whole round trips."""
        return lambda warm, calls: loop(warm, calls) * (self.rank == self._leader)

    def _messages(self) -> list[np.ndarray]:
        starts = (index * self.stride_bytes for index in range(self.window if self.rank < 2 else 0))
        return [self.first[start : start + self.case.size_bytes] for start in starts]


class Bandwidth(PingPong):
    """As many messages in flight as fill the window."""

    def _window(self) -> int:
        return min(LARGEST_WINDOW, max(2, WINDOW_BYTES // max(1, self.case.size_bytes)))


def _idle(warm: int, calls: int) -> int:
    return 0
