"""How much memory is left, and whether any disk is."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

SPARE_BYTES, SPARE_FILES = 1 << 20, 64  # More than a Lab's folder needs, or than its dying processes free.
CGROUP = Path("/sys/fs/cgroup")
# A container's limit and what it uses, in the second and the first version of control groups.
_GROUP_FILES = (
    ("memory.max", "memory.current"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
)


def available_bytes() -> int:
    """The machine's free memory, or less in a container, which psutil does not see."""
    available = int(psutil.virtual_memory().available)
    for names in _GROUP_FILES:
        with suppress(OSError, ValueError):  # No such group, or its limit is "max".
            limit, used = (int((CGROUP / name).read_text()) for name in names)
            available = min(available, max(0, limit - used + _reclaimable_bytes((CGROUP / names[0]).parent)))
    return available


def _reclaimable_bytes(group: Path) -> int:
    """A group's use includes cached files, which give way."""
    counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return int(counts.get("inactive_file", 0)) + int(counts.get("active_file", 0))


def is_full(folder: str | Path) -> bool:
    with suppress(OSError):
        room = os.statvfs(folder)
        no_bytes = room.f_blocks and room.f_bavail * room.f_frsize < SPARE_BYTES
        return bool(no_bytes or (room.f_files and room.f_favail < SPARE_FILES))  # A total of 0 is no limit.
    return False
