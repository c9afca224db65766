"""How far a run has come, and the bar that shows it in a terminal or a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from math import ceil
from time import monotonic

LOG_EVERY_S = 5


@dataclass(frozen=True)
class Progress:
    message: str
    done: int
    total: int
    seconds_left: float | None = None  # None until the run has set a pace.

    @property
    def count(self) -> str:
        """Such as `12/36 points, 8 s left`."""
        points = f"{self.done:,}/{self.total:,} point{'s' * (self.total != 1)}"
        if not self.seconds_left:
            return points
        seconds = ceil(self.seconds_left)
        return f"{points}, {f'{seconds} s' if seconds < 100 else f'{round(seconds / 60)} min'} left"


Show = Callable[[Progress], None]


@contextmanager
def progress_bar() -> Iterator[Show]:
    """A function that draws progress wherever the user is. It starts no thread to disturb a measurement."""
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        yield _notebook_bar()
    elif sys.stderr.isatty():
        with _terminal_bar() as show:
            yield show
    else:
        yield _log_lines()


def _notebook_bar() -> Show:
    """Plain HTML, which unlike a widget still reads well in a saved notebook."""
    from IPython.display import DisplayHandle

    handle, shown = DisplayHandle(), False

    def show(progress: Progress) -> None:
        nonlocal shown
        text = f"{progress.count} · {progress.message}"
        style = "vertical-align: middle; margin: 0"
        bar = f'<progress value="{progress.done}" max="{progress.total}" style="{style}"></progress>'
        draw = handle.update if shown else handle.display
        draw({"text/html": f"{bar}&ensp;{escape(text)}", "text/plain": text}, raw=True)
        shown = True

    return show


@contextmanager
def _terminal_bar() -> Iterator[Show]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    console = Console(stderr=True)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:

        def show(progress: Progress) -> None:
            line = Table.grid(padding=(0, 1))
            words = Text(f"{progress.count} · {progress.message}", no_wrap=True, overflow="ellipsis")
            line.add_row(ProgressBar(progress.total, progress.done, width=20), words)
            live.update(line, refresh=True)

        yield show


def _log_lines() -> Show:
    """A line now and then, and one at the end: a log file has no use for more."""
    due = 0.0

    def show(progress: Progress) -> None:
        nonlocal due
        if monotonic() >= due or progress.done == progress.total:
            due = monotonic() + LOG_EVERY_S
            print(f"hoplab: {progress.count} · {progress.message}", file=sys.stderr, flush=True)

    return show
