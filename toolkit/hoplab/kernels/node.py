"""One rank, as its engine sees it: the endpoint, the APIs on it, and the calls that it takes part in."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hoplab.apis import comm, registry
from hoplab.apis.channel import Channel
from hoplab.apis.scripts import Library, Planner, run_collective
from hoplab.errors import UsageError
from hoplab.native import cache
from hoplab.native.upcalls import checked
from hoplab.transports.station import Station


class Node:
    publish: Callable[[Any], None]  # The cluster sets these two.
    announce: Callable[[Any], None]

    def __init__(self, rank: int, planner: Planner) -> None:
        self.rank, self.planner = rank, planner
        self.station = Station(rank)
        self.pinned = self.oversubscribed = False
        self._cpus = sorted(os.sched_getaffinity(0))
        self._cards: list[dict[str, Any]] = []
        self._finished = False

    def card(self) -> dict[str, Any]:
        """How peers reach this rank, and where it runs."""
        return {"host": socket.gethostname(), "cpus": self._cpus, **self.station.card()}

    def connect(self, cards: list[dict[str, Any]]) -> None:
        self.station.connect(cards)
        self._cards = cards

    @contextmanager
    def call(self, epoch: int, size: int) -> Iterator[None]:
        """Take part in one call of ranks 0 to `size` - 1. However it ends, the next one starts clean."""
        core = _own_core(self._cards[:size], self.rank)
        self.pinned, self.oversubscribed, self._finished = core is not None, core is None, False
        self.station.begin(epoch, size, crowded=self.oversubscribed)
        try:
            self.library = Library(self.station, self.planner)
            self.comm = comm.open_api(self.station)
            self._handles: dict[str, Any] = {"comm": self.comm}
            self._comms = {"comm": self.comm}
            if core is not None:
                os.sched_setaffinity(0, {core})
            yield
            self._finished = True
            self.station.wait_for_all()
        finally:
            os.sched_setaffinity(0, self._cpus)
            self.station.end()

    def api(self, name: str) -> Any:
        """An API's handle. All ranks open an API together, so that none hears from it too early."""
        if name not in self._handles:
            self._handles[name] = self._module(name).open_api(self.station)
            self._barrier()
        return self._handles[name]

    def comm_over(self, name: str) -> comm.Comm:
        """The world, with collectives that run through an API's channel."""
        if name not in self._comms:
            channel = self._module(name).open_channel(self.api(name))
            world = list(range(self.comm.size))
            self._comms[name] = comm.new_comm(self.station, self.comm.room, channel, world, context=0)
            self._barrier()
        return self._comms[name]

    def channel(self, name: str) -> Channel:
        return self.comm_over(name).channel

    def abort(self, epoch: int) -> None:
        """End every wait of that call. Safe from any thread, and before the call begins."""
        self.station.abort(epoch)

    def status(self) -> dict[str, Any]:
        """Safe from any thread. A rank is `waiting` only if it is in the same wait as the last time."""
        endpoint, stuck = self.station.endpoint, self.station.stuck()
        return {
            "epoch": endpoint.epoch,
            "waiting": None if self._finished else stuck,
            "finished": self._finished,
            "sent": endpoint.sent,
            "received": endpoint.received,
        }

    def _barrier(self) -> None:
        checked(run_collective(self.comm, "barrier", 0, 0, 0, 0, 0, 0, "", 0, "auto"))

    @staticmethod
    def _module(name: str) -> Any:
        api = registry.get(name)
        if api.baseline:
            raise UsageError(f"{name} is a baseline for studies. A kernel cannot call it.")
        return cache.load(api.module)


def _own_core(cards: list[dict[str, Any]], rank: int) -> int | None:
    """The CPU for this rank, if every rank on its host can have one to itself."""
    cores: dict[int, int] = {}
    for other, card in enumerate(cards):
        if card["host"] == cards[rank]["host"]:
            free = [cpu for cpu in card["cpus"] if cpu not in cores.values()]
            if not free:
                return None
            cores[other] = free[0]
    return cores[rank]
