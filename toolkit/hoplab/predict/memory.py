"""How much memory this process can still have."""

from pathlib import Path

import psutil

from hoplab.errors import UnsupportedError
from hoplab.units import format_size

ALWAYS_FITS_BYTES = 64 << 20  # Asking the system would take as long as a small simulation.
CGROUP = Path("/sys/fs/cgroup")


def require(needed_bytes: int, what: str) -> None:
    if needed_bytes > ALWAYS_FITS_BYTES and needed_bytes > (free_bytes := available_bytes()):
        raise UnsupportedError(
            f"{what} may take {format_size(needed_bytes)} of memory, and {format_size(free_bytes)} is free. "
            "Use fewer ranks, or an algorithm with fewer or nearer messages."
        )


def available_bytes() -> int:
    """The machine's free memory, or less in a container, which psutil does not see."""
    free = int(psutil.virtual_memory().available)
    try:
        limit = int((CGROUP / "memory.max").read_text())
        usage = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        return min(free, max(0, limit - int(usage["anon"]) - int(usage["shmem"])))
    except (OSError, ValueError, KeyError):  # No such controller, or no limit.
        return free
