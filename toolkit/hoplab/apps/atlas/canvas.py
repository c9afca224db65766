"""The memory that a view is composed in. On the notebook's own host, rank 0 paints straight into it."""

import mmap
import os
import secrets
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoplab.apps.atlas.decoding import CHANNELS
from hoplab.apps.atlas.tiles import View

LARGEST_PIXELS = 8192 * 4320  # An 8K screen. Only the pages that a view touches exist.
_BYTES = LARGEST_PIXELS * CHANNELS


class Key(NamedTuple):
    """How another process finds a canvas."""

    path: str
    name: str  # On another host the same path leads to a stranger's file.


class Canvas:
    def __init__(self, descriptor: int | None) -> None:
        self.shared = descriptor is not None
        self._bytes = np.frombuffer(mmap.mmap(-1 if descriptor is None else descriptor, _BYTES), np.uint8)

    @classmethod
    def create(cls) -> tuple["Canvas", Key]:
        name = f"hoplab-atlas-{secrets.token_hex(8)}"
        descriptor = os.memfd_create(name)
        os.ftruncate(descriptor, _BYTES)
        canvas = cls(descriptor)
        weakref.finalize(canvas, os.close, descriptor)
        return canvas, Key(f"/proc/{os.getpid()}/fd/{descriptor}", name)

    @classmethod
    def open(cls, key: Key) -> "Canvas":
        """That canvas if it is within reach, or else a private one."""
        with suppress(OSError):
            if key.name in str(Path(key.path).readlink()):
                with Path(key.path).open("r+b") as file:
                    return cls(file.fileno())
        return cls(None)

    def pixels(self, view: View) -> np.ndarray:
        return self._bytes[: view.height * view.width * CHANNELS].reshape(view.height, view.width, CHANNELS)
