"""One line that tells how a search is going, in a notebook, a terminal or a log."""

import sys
import time
from typing import Any

QUIET_SECONDS = 1.0  # A search that ends sooner shows nothing.
REDRAW_SECONDS, LOG_SECONDS = 0.2, 5.0


class ProgressLine:
    def __init__(self) -> None:
        ipython = sys.modules.get("IPython")
        self._in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
        self._handle: Any = None
        self._width = 0
        self._due = time.monotonic() + QUIET_SECONDS

    def __call__(self, text: str) -> None:
        if time.monotonic() >= self._due:
            live = self._in_notebook or sys.stderr.isatty()
            self._due = time.monotonic() + (REDRAW_SECONDS if live else LOG_SECONDS)
            self._draw(text)

    def close(self) -> None:
        if self._handle or self._width:
            self._draw("")

    def _draw(self, text: str) -> None:
        if self._in_notebook:
            from IPython.display import DisplayHandle

            draw = self._handle.update if self._handle else (handle := DisplayHandle()).display
            self._handle = self._handle or handle
            draw({"text/plain": text}, raw=True)
        elif sys.stderr.isatty():
            print(text.ljust(self._width), end="\r", file=sys.stderr, flush=True)
            self._width = len(text)
        else:
            print(f"hoplab: {text}", file=sys.stderr, flush=True)
