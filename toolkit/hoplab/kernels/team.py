"""How the ranks of a measurement agree with each other between batches. It compiles nothing of its own."""

from typing import Any

import numpy as np

from hoplab.apis.scripts import run_collective
from hoplab.native.spans import BYTES
from hoplab.native.upcalls import checked
from hoplab.transports.progress import check_abort

TEXT_BYTES = 1024


class Team:
    def __init__(self, node: Any) -> None:
        self._comm = node.comm
        self.rank: int = node.comm.rank
        self.size: int = node.comm.size

    def barrier(self) -> None:
        checked(run_collective(self._comm, "barrier", 0, 0, 0, 0, 0, 0, "", 0, "auto"))

    def numbers(self, *mine: float) -> np.ndarray:
        """A row from every rank."""
        return self._allgather(np.array(mine, np.float64))

    def first_text(self, mine: str) -> str:
        """The text of the lowest rank that has one."""
        if not self.numbers(len(mine)).any():
            return ""
        rows = self._allgather(np.frombuffer(mine.encode()[:TEXT_BYTES].ljust(TEXT_BYTES), np.uint8))
        return next(filter(None, (row.tobytes().decode(errors="ignore").rstrip() for row in rows)))

    def raise_if_stopped(self) -> None:
        checked(check_abort.py_func(self._comm.endpoint))  # type: ignore[attr-defined]

    def _allgather(self, mine: np.ndarray) -> np.ndarray:
        rows = np.empty((self.size, len(mine)), mine.dtype)
        out, got = ((array.ctypes.data, array.nbytes, BYTES) for array in (mine, rows))
        checked(run_collective(self._comm, "allgather", *out, *got, "", 0, "auto"))
        return rows
