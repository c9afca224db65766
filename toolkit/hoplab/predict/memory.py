"""How much memory this process can still have."""

from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def available_bytes() -> int:
    """The machine's free memory, or less in a container, which psutil does not see."""
    free = int(psutil.virtual_memory().available)
    try:
        limit = int((CGROUP / "memory.max").read_text())
        usage = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        return min(free, max(0, limit - int(usage["anon"]) - int(usage["shmem"])))
    except (OSError, ValueError, KeyError):  # No such controller, or no limit.
        return free
