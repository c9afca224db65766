"""A simulation's memory: refused if it cannot fit, and otherwise no more than is used."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np

from hoplab.errors import UnsupportedError
from hoplab.headroom import available_bytes
from hoplab.units import format_size

ALWAYS_FITS_BYTES = 64 << 20  # Asking the system would take as long as a small simulation.
MAPPED_FROM_BYTES = 4 << 20  # As NumPy, which asks for huge pages from here on.


def require(needed_bytes: int, what: str) -> None:
    if needed_bytes > ALWAYS_FITS_BYTES and needed_bytes > (free_bytes := available_bytes()):
        raise UnsupportedError(
            f"{what} may take {format_size(needed_bytes)} of memory, and {format_size(free_bytes)} is free. "
            "Use fewer ranks, or an algorithm with fewer or nearer messages."
        )


def zeros(size_bytes: int) -> np.ndarray:
    """Bytes whose pages come as they are touched. NumPy's may be the heap's old ones, wiped all at once."""
    if size_bytes < MAPPED_FROM_BYTES:
        return np.zeros(size_bytes, np.uint8)
    pages = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Not every system has them.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def trim_heap() -> None:
    """glibc keeps freed arrays of up to 32 MB, and building a large program leaves many."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
