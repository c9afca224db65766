"""One rank, as its engine sees it: the endpoint, the APIs on it, and the calls that it takes part in."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hoplab.apis import comm, registry
from hoplab.apis.channel import Channel
from hoplab.apis.scripts import Library, Planner, run_collective
from hoplab.errors import UnsupportedError, UsageError
from hoplab.native import cache
from hoplab.native.upcalls import checked
from hoplab.transports import places
from hoplab.transports.places import Card, Place
from hoplab.transports.station import Station


class Node:
    publish: Callable[[Any], None]  # The cluster sets these two.
    announce: Callable[[Any], None]

    def __init__(self, rank: int, planner: Planner, place: Place | None = None, secret: bytes = b"") -> None:
        """Under an MPI launcher, all of its engines make their nodes together."""
        self.rank, self.planner = rank, planner
        self.station = Station(rank, place or Place(), secret)
        self.pinned = self.oversubscribed = False
        self._finished = False

    def card(self) -> Card:
        """How peers reach this rank, and where it runs."""
        return self.station.card()

    def connect(self, cards: list[Card]) -> None:
        self.station.connect(cards)

    @contextmanager
    def call(self, epoch: int, size: int) -> Iterator[None]:
        """Take part in one call of ranks 0 to `size` - 1. However it ends, the next one starts clean."""
        core = _own_core(self.station.cards[:size], self.rank)
        self.pinned, self.oversubscribed, self._finished = core is not None, core is None, False
        try:
            self.station.begin(epoch, size, crowded=self.oversubscribed)
            self.library = Library(self.station, self.planner)
            self.comm = comm.open_api(self.station)
            self._handles: dict[str, Any] = {"comm": self.comm}
            self._comms = {("comm", self.station.transport): self.comm}
            if core is not None:
                os.sched_setaffinity(0, {core})
            yield
            self._finished = True
            self.station.wait_for_all()
        finally:
            os.sched_setaffinity(0, self.station.cpus)
            self.station.end()

    def transport_for(self, api: str, wanted: str | None = None) -> str:
        """The transport that an API would run on. All ranks get the same answer, or the same error."""
        station, possible = self.station, registry.get(api).transports
        cards = station.cards[: station.endpoint.size]
        transport = wanted or (station.default_transport if "shm" in possible else possible[0])
        if "shm" in possible and "tcp" not in possible and not places.is_mapped(transport, cards):
            raise UnsupportedError(
                f"{api} needs memory that all ranks can map, which {transport} does not give them. "
                "Use the transport shm on ranks of one host, or an API that passes messages."
            )
        if transport not in possible:
            raise UnsupportedError(f"{api} does not run on {transport}. Use {' or '.join(possible)}.")
        if not registry.get(api).python:
            places.check_transport(transport, cards)
        return transport

    def use(self, transport: str | None, api: str = "comm") -> None:
        """All ranks change to an API's transport together, while none of their messages is under way."""
        if transport == self.station.transport and api == "comm":
            return
        transport = self.transport_for(api, transport)
        # A baseline brings its own, and is not to pay for polling ours.
        self.station.use(self.station.default_transport if registry.get(api).baseline else transport)
        self.comm = self._handles["comm"] = self.comm_over("comm")

    def on_this_transport(self, loop: Callable[..., int]) -> Callable[..., int]:
        """A loop that all ranks run together, made fit to take turns with loops on other transports."""
        chosen = self.station.transport

        def switched(*arguments: int) -> int:
            self.use(chosen)
            return loop(*arguments)

        return switched

    def api(self, name: str) -> Any:
        """An API's handle. All ranks open an API together, so that none hears from it too early."""
        if name not in self._handles:
            self.transport_for(name, None if registry.get(name).baseline else self.station.transport)
            self._handles[name] = self._module(name).open_api(self.station)
            self._barrier()
        return self._handles[name]

    def comm_over(self, name: str) -> comm.Comm:
        """The world, with collectives that run through an API's channel."""
        key = name, self.station.transport  # Each caches the plans that suit its transport.
        if key not in self._comms:
            channel = self._module(name).open_channel(self.api(name))
            world = list(range(self.comm.size))
            self._comms[key] = comm.new_comm(self.station, self.comm.room, channel, world, context=0)
            self._barrier()
        return self._comms[key]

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
        if api.python:
            raise UsageError(f"{name} is a baseline for studies. A kernel cannot call it.")
        return cache.load(api.module)


def _own_core(cards: list[Card], rank: int) -> int | None:
    """The CPU for this rank, if every rank on its machine can have one to itself."""
    cores: dict[int, int] = {}
    for other, card in enumerate(cards):
        if card["machine"] == cards[rank]["machine"]:
            free = [cpu for cpu in card["cpus"] if cpu not in cores.values()]
            if not free:
                return None
            cores[other] = free[0]
    return cores[rank]
