"""Buffers for workloads, and how much memory there is for them."""

import contextlib
import ctypes
from pathlib import Path
from typing import Any

import numpy as np
import psutil

# A container's limit and what it uses, in the second and the first version of control groups.
_GROUP_FILES = (
    ("memory.max", "memory.current"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
)

cap_bytes: int | None = None  # What the server allows this engine. Its agent sets it for each call.


def private_bytes(size_bytes: int) -> np.ndarray:
    return np.empty(size_bytes, np.uint8)


def shared_bytes(node: Any, size_bytes: int) -> np.ndarray:
    """What `comm.empty` gives, without waiting for it to compile."""
    address, lease = node.station.shm.arena.lease(size_bytes)
    block = (ctypes.c_uint8 * size_bytes).from_address(address)
    vars(block)["lease"] = lease.held()
    return np.frombuffer(memoryview(block), np.uint8)


def available_bytes() -> int:
    available = psutil.virtual_memory().available
    if cap_bytes:
        available = min(available, cap_bytes - psutil.Process().memory_info().rss)
    for names in _GROUP_FILES:
        with contextlib.suppress(OSError, ValueError):  # No such group, or its limit is "max".
            limit, used = (int(Path("/sys/fs/cgroup", name).read_text()) for name in names)
            available = min(
                available, limit - used + _reclaimable_bytes(Path("/sys/fs/cgroup", names[0]).parent)
            )
    return available


def _reclaimable_bytes(group: Path) -> int:
    """A group's use includes cached files, which give way."""
    counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return int(counts.get("inactive_file", 0)) + int(counts.get("active_file", 0))
