"""The Python side of an engine's endpoint: it owns the memory, wires peers, and begins and ends calls."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from hoplab.errors import UsageError
from hoplab.native.jit import pointer_to
from hoplab.native.structs import Struct
from hoplab.native.upcalls import checked, read_text
from hoplab.transports import bulk, finish
from hoplab.transports.endpoint import (
    MAX_PEERS,
    MAX_REQUESTS,
    PROTOCOLS,
    Endpoint,
    Peer,
    Protocol,
    Request,
    release_all,
)
from hoplab.transports.progress import ring
from hoplab.transports.shm import SharedMemory

S = TypeVar("S", bound=Struct)
COUNTERS = (
    *("sent", "received", "bytes_moved", "copies", "stalls"),
    *("control_packets", "direct_transfers", "direct_signals", "page_faults", "diffs"),
)


class Station:
    _by_endpoint: ClassVar[dict[int, "Station"]] = {}

    def __init__(self, rank: int) -> None:
        self._peers, self._protocols = Peer.allocate(MAX_PEERS), Protocol.allocate(PROTOCOLS)
        self._requests = Request.allocate(MAX_REQUESTS)
        self.endpoint = Endpoint.allocate(
            rank=rank, aborted=-1, peers=self._peers, protocols=self._protocols, requests=self._requests
        )
        self.shm = SharedMemory(self.endpoint)
        self.endpoint.transports = self.shm.transport
        self._connected = 0
        self._served: set[int] = set()
        self._finish = finish.Finish.allocate()
        self._last_seen = (0, 0)
        self.for_this_call: dict[Any, Any] = {}  # Whatever APIs keep in Python until the call ends.
        self._by_endpoint[self.endpoint.address] = self

    @classmethod
    def of(cls, endpoint: Endpoint) -> "Station":
        return cls._by_endpoint[endpoint.address]

    def card(self) -> dict[str, Any]:
        return {"shm": self.shm.card()}

    def connect(self, cards: list[dict[str, Any]]) -> None:
        if len(cards) > MAX_PEERS:
            raise UsageError(f"a Lab holds at most {MAX_PEERS} ranks. Simulate larger runs.")
        for rank in range(self._connected, len(cards)):
            self.shm.connect(
                self._peers.at(rank).update(endpoint=self.endpoint, rank=rank), cards[rank]["shm"]
            )
            self._connected = rank + 1

    def begin(self, epoch: int, size: int, crowded: bool) -> None:
        self.endpoint.update(size=size, epoch=epoch, crowded=crowded, **dict.fromkeys(COUNTERS, 0))
        self.shm.begin(size)
        self.serve(finish.PROTOCOL, finish.handle, self._finish.update(heard=0))
        self.serve(bulk.PROTOCOL, bulk.handle, self.endpoint)

    def serve(self, protocol: int, handler: Callable[..., int], state: Struct) -> None:
        """Have a routine handle a protocol's packets for the rest of the call."""
        if protocol in self._served:
            raise ValueError(f"protocol {protocol} is taken")
        self._served.add(protocol)
        self._protocols.at(protocol).update(handler=pointer_to(handler), state=state)

    def new(self, kind: type[S], count: int = 1, /, **fields: Any) -> S:
        """Zeroed structs that last for the rest of the call."""
        struct = kind.allocate(count, **fields)
        self.for_this_call[struct.address] = struct
        return struct

    def new_shared(self, nbytes: int) -> int:
        """Zeroed memory that peers on this host can map, for the rest of the call."""
        address, lease = self.shm.arena.lease(nbytes)
        self.for_this_call[address] = lease.held()
        return address

    def wait_for_all(self) -> None:
        checked(finish.wait_for_all(self.endpoint, self._finish))

    def end(self) -> None:
        release_all(self.endpoint)
        while self._served:
            self._protocols.at(self._served.pop()).handler = 0
        self.for_this_call.clear()
        self.shm.arena.sweep()

    def abort(self, epoch: int) -> None:
        self.endpoint.aborted = max(self.endpoint.aborted, epoch)
        ring(self.endpoint.doorbell)

    def stuck(self) -> str | None:
        """What this rank waits for, if it has looked again and again since the last time of asking."""
        endpoint = self.endpoint
        what, numbers = endpoint.waiting, (endpoint.waiting_first, endpoint.waiting_second)
        (wait, naps), self._last_seen = self._last_seen, (endpoint.long_waits, endpoint.naps)
        if what and wait == endpoint.long_waits and endpoint.naps >= naps + 2:
            return read_text(what).format(*numbers)
        return None
