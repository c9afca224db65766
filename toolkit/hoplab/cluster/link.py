"""The control link between a cluster's owner and each engine, which stays open while a kernel runs.

It is a TCP connection that the engine dials, so it works from any host. Both ends prove the cluster's
secret before anything is unpickled. A write is with the operating system when it returns, so what a rank
printed survives its crash; and the end of the connection tells either side at once that the other died.
"""

import secrets
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from queue import SimpleQueue
from typing import Any, NamedTuple

from hoplab.cluster.addresses import is_loopback
from hoplab.native.system import LINUX, keep_alive

PROOF_SECONDS = 30.0  # Then a silent stranger is dropped. An engine on a swamped machine needs a few.
SILENCE_SECONDS = 12  # Then another host counts as lost. Its peers give up a little sooner, and say more.
PROBE_SECONDS = 3


class Command(Enum):
    """From the owner to an engine's control thread."""

    STATUS = auto()
    ABORT = auto()  # Answered with the status from just before.
    INTERRUPT = auto()  # For plain Python, which does not poll.
    NOTE = auto()  # For the running function. Its body stands in the epoch's place.
    ENLISTED = auto()  # Likewise: the epoch, and the call's cards or an error.


class News(Enum):
    """From an engine to the owner."""

    STATUS = auto()
    ACTIVITY = auto()
    OUTPUT = auto()
    FRAME = auto()
    ENLIST = auto()  # A rank wants more engines in its call.
    FAILED = auto()
    LEFT = auto()  # The last news of a call.
    REPLIED = auto()  # The owner's note to itself: ipyparallel has delivered the result.
    GONE = auto()  # Likewise: the connection has ended.
    WAKE = auto()  # Likewise: the caller wants the call ended.


class Message(NamedTuple):
    news: News
    rank: int
    epoch: int = 0
    body: Any = None


@dataclass(frozen=True, repr=False)
class Address:
    host: str
    port: int
    secret: bytes


class Link:
    """One end of a connection. Any thread may send."""

    def __init__(self, stream: socket.socket) -> None:
        stream.setblocking(True)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address: str = stream.getsockname()[0]
        if not is_loopback(self.address):
            keep_alive(stream, PROBE_SECONDS, PROBE_SECONDS, SILENCE_SECONDS // PROBE_SECONDS - 1)
            if LINUX:  # Also while data waits to be acknowledged.
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * SILENCE_SECONDS)
        self.fate = "died"  # Of the other end, once it is gone.
        self._stream = stream
        self._connection = Connection(stream.dup().detach())
        self._sending = threading.Lock()

    @classmethod
    def dial(cls, address: Address, rank: int) -> "Link":
        link = cls(socket.create_connection((address.host, address.port), PROOF_SECONDS))
        answer_challenge(link._connection, address.secret)
        deliver_challenge(link._connection, address.secret)
        link.send(rank)
        return link

    def admit(self, secret: bytes) -> int | None:
        """The rank that dialled, or None for a stranger."""
        patience = threading.Timer(PROOF_SECONDS, self.hang_up)
        patience.daemon = True
        patience.start()
        try:
            deliver_challenge(self._connection, secret)
            answer_challenge(self._connection, secret)
            return self.receive()
        except (AuthenticationError, AssertionError, EOFError, OSError):
            return None
        finally:
            patience.cancel()

    def send(self, item: object) -> None:
        """Send, unless the other end is gone, which `receive` reports."""
        with self._sending, suppress(OSError):
            self._connection.send(item)

    def receive(self) -> Any:
        """The next item, or None once the other end is gone."""
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            return None
        except OSError:
            self.fate = "can no longer be reached"
            return None

    def hang_up(self) -> None:
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._sending:
            self._connection.close()
            self._stream.close()


class Switchboard:
    """The owner's end of all links. What engines say lands in `inbox`."""

    def __init__(self, host: str) -> None:
        self._listener = socket.create_server((host, 0))
        self._listener.setblocking(False)
        self.address = Address(host, self._listener.getsockname()[1], secrets.token_bytes(32))
        self.inbox: SimpleQueue[Message] = SimpleQueue()
        self.links: dict[int, Link] = {}
        self.gone: set[int] = set()
        self._changing = threading.Lock()

    def answer(self) -> None:
        """Take the connections that are waiting. Each proves itself on its own thread."""
        with suppress(BlockingIOError, ConnectionAbortedError):
            while True:
                link = Link(self._listener.accept()[0])
                threading.Thread(target=self._listen, args=(link,), name="hoplab-link", daemon=True).start()

    def drop(self, rank: int) -> None:
        """Hang up on a rank that is to be replaced. Its end is no news."""
        with self._changing:
            self.gone.discard(rank)
            self.links.pop(rank).hang_up()

    def close(self) -> None:
        self._listener.close()
        for link in list(self.links.values()):
            link.hang_up()

    def _listen(self, link: Link) -> None:
        rank = link.admit(self.address.secret)
        if rank is not None:
            self.links[rank] = link
            while (message := link.receive()) is not None:
                self.inbox.put(message)
            with self._changing:
                if self.links.get(rank) is link:
                    self.gone.add(rank)
                    self.inbox.put(Message(News.GONE, rank, body=link.fate))
        link.close()
