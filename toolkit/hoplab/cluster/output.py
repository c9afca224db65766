"""What a rank prints, cut into whole lines for the caller."""

import io
import threading
from collections.abc import Callable

# For each stream of one rank in one call. More would only freeze the notebook that shows it.
MAX_LINES = 100_000
MAX_CHARACTERS = 16_000_000


class LineForwarder(io.TextIOBase):
    """Stands in for stdout or stderr, so that the lines of different ranks never mix."""

    encoding = "utf-8"

    def __init__(self, forward: Callable[[list[str]], None]) -> None:
        self._forward = forward
        self._unfinished: list[str] = []
        self._lines = self._characters = 0
        self._full = False
        self._lock = threading.RLock()

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        with self._lock:
            if self._full:
                return len(text)
            *lines, rest = text[: MAX_CHARACTERS - self._characters].split("\n")
            self._characters += len(text)
            if lines:
                lines[0] = "".join([*self._unfinished, lines[0]])
                self._unfinished.clear()
                self._forward(lines[: MAX_LINES - self._lines])
                self._lines += len(lines)
            if rest:
                self._unfinished.append(rest)
            if self._lines > MAX_LINES or self._characters > MAX_CHARACTERS:
                self.finish_line()
                self._forward(["(This rank printed too much: the rest is not shown.)"])
                self._full = True
        return len(text)

    def finish_line(self) -> None:
        with self._lock:
            if self._unfinished:
                self._forward(["".join(self._unfinished)])
                self._unfinished.clear()
