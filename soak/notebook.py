"""A stand-in for a notebook's kernel: a process that runs cells, and can be interrupted or killed."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil

from soak.trial import BrokenPromiseError

PATIENCE_SECONDS = 900  # For a cell that may have to compile everything on a loaded machine.


class Step(NamedTuple):
    """A cell is getting on. `rows` are the points that it has been told are finished."""

    rows: list[dict[str, Any]]


class End(NamedTuple):
    value: Any = None
    error: str = ""  # The name of its class.
    message: str = ""
    kept: tuple[str, ...] = ()  # The keys in the error's `results`.


class Notebook:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        mine, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # Not on the small disk, which may be full.
        with theirs:
            self.process = psutil.Popen(
                [sys.executable, "-c", f"import {__name__} as kernel; kernel.serve({theirs.fileno()})"],
                env={**os.environ, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # As under Jupyter, which signals the whole group.
            )
        self._line = Connection(mine.detach())

    def begin(self, cell: Callable[..., Any], *args: object) -> None:
        self._line.send((cell, args))

    def hear(self, deadline: float) -> Step | End | None:
        """None if nothing came in time."""
        try:
            return self._line.recv() if self._line.poll(max(0, deadline - time.monotonic())) else None
        except (EOFError, ConnectionError):
            raise BrokenPromiseError(
                f"the notebook's kernel died with status {self.process.wait()}. {self.tracebacks()}"
            ) from None

    def value(self, seconds: float = PATIENCE_SECONDS) -> Any:
        """That of the cell which has begun, and must succeed."""
        deadline = time.monotonic() + seconds
        while isinstance(end := self.hear(deadline), Step):
            pass
        if end is None:
            raise BrokenPromiseError(f"a cell hung for {seconds:g} s")
        if end.error:
            raise BrokenPromiseError(f"{end.error}: {end.message}")
        return end.value

    def run(self, cell: Callable[..., Any], *args: object, seconds: float = PATIENCE_SECONDS) -> Any:
        self.begin(cell, *args)
        return self.value(seconds)

    def tracebacks(self) -> str:
        """Of errors that no cell raised, such as a thread's."""
        said = os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")
        return "".join(said.partition("Traceback (most recent call last)")[1:])[:4000]

    def signal(self, number: int) -> None:
        os.killpg(self.process.pid, number)

    def close(self) -> None:
        """Shut the kernel down, without closing its Lab first."""
        self._line.close()
        with suppress(psutil.TimeoutExpired):
            self.process.wait(30)
        self._log.close()


_line: Connection
_sending = threading.Lock()


def tell(news: Step | End) -> None:
    """From a cell, on any thread."""
    with _sending:
        _line.send(news)


def serve(descriptor: int) -> None:
    global _line
    _line = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while True:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            tell(_execute(*_line.recv()))


def _execute(cell: Callable[..., Any], args: tuple[object, ...]) -> End:
    from hoplab.errors import HoplabError

    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            return End(cell(*args))
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except (HoplabError, KeyboardInterrupt) as error:
        results = getattr(error, "results", None)
        return End(
            None, type(error).__name__, str(error), () if results is None else (*results.table["key"],)
        )
    except Exception as error:
        return End(None, type(error).__name__, traceback.format_exc())
