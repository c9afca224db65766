"""Work that goes on side by side, each share in a process and a sandbox of its own."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from soak.sandbox import Sandbox
from soak.trial import BrokenPromiseError

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(
    work: Callable[[Sandbox, Sequence[T]], Iterator[R]], tasks: Sequence[T], lanes: int, folder: Path
) -> Iterator[R]:
    """Deal the tasks out, and yield what the lanes yield as it comes."""
    forking = multiprocessing.get_context("fork")  # A fork has one thread, so it can enter a sandbox.
    running: dict[Any, Any] = {}
    for lane in range(min(lanes, len(tasks))):
        mine, theirs = forking.Pipe(duplex=False)
        with theirs:
            running[mine] = forking.Process(target=_serve, args=(work, tasks[lane::lanes], folder, theirs))
            running[mine].start()
    while running:
        ready: Any = wait(list(running))[0]
        try:
            yield ready.recv()
        except EOFError:
            ready.close()
            (process := running.pop(ready)).join()
            if process.exitcode:
                raise BrokenPromiseError(f"a lane ended with status {process.exitcode}") from None


def _serve(work: Callable[..., Iterator[Any]], tasks: Sequence[Any], folder: Path, line: Connection) -> None:
    with closing(Sandbox(folder)) as sandbox:
        for result in work(sandbox, tasks):
            line.send(result)
