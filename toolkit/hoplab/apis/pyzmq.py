"""The baseline `pyzmq`: what a Python program gets from ZeroMQ alone, between processes of one host."""

import shutil
import tempfile
from typing import Any

import numpy as np
import zmq

from hoplab.errors import CommError

POLL_MS = 50  # How soon a waiting rank notices Stop.
PATH_BYTES = 108  # The longest name of a Unix socket.


class Link:
    """A PAIR socket to every other rank. A send never blocks. All ranks open one together, through `team`."""

    def __init__(self, team: Any) -> None:
        self._raise_if_stopped = team.raise_if_stopped
        self._context = zmq.Context()
        self._context.sockopts = {zmq.SNDHWM: 0, zmq.RCVHWM: 0, zmq.RCVTIMEO: POLL_MS}
        self._sockets: dict[int, Any] = {
            peer: self._context.socket(zmq.PAIR) for peer in range(team.size) if peer != team.rank
        }
        # Only this user can enter the folder, and it is gone once everybody has connected.
        folder = tempfile.mkdtemp(prefix="hoplab-", dir=_short_temporary_folder()) if team.rank == 0 else ""
        try:
            self._connect(team, folder)
        except BaseException:
            self.close()
            raise
        finally:
            if folder:
                shutil.rmtree(folder, ignore_errors=True)

    def _connect(self, team: Any, folder: str) -> None:
        address, greeting = f"ipc://{team.first_text(folder)}", np.empty(0, np.uint8)
        for peer in range(team.rank):
            self._sockets[peer].bind(f"{address}/{peer}-{team.rank}")
        team.barrier()
        for peer in range(team.rank + 1, team.size):
            self._sockets[peer].connect(f"{address}/{team.rank}-{peer}")
            self.send(greeting, peer)
        for peer in range(team.rank):
            self.recv(greeting, peer)
        team.barrier()

    def send(self, array: np.ndarray, to: int, copy: bool = True) -> None:
        """Without `copy`, leave the array alone until the peer is known to have it."""
        self._sockets[to].send(array, copy=copy)

    def recv(self, array: np.ndarray, source: int) -> None:
        while True:
            try:
                size_bytes = self._sockets[source].recv_into(array)
                break
            except zmq.Again:
                self._raise_if_stopped()
        if size_bytes != array.nbytes:
            raise CommError(f"rank {source} sent {size_bytes} bytes where {array.nbytes} were expected.")

    def close(self) -> None:
        self._context.destroy(linger=0)


def _short_temporary_folder() -> str:
    usual = tempfile.gettempdir()
    return usual if len(usual.encode()) < PATH_BYTES // 2 else "/tmp"
