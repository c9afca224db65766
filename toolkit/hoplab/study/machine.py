"""The record of the machine and versions that travels with every table."""

import json
import platform
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from hoplab import __version__
from hoplab.native import system

PACKAGES = ("numpy", "numba", "llvmlite", "ipyparallel", "pyzmq")  # Those that can change a time.


def describe() -> dict[str, Any]:
    return {
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()}{'' if system.LINUX else ' (portable calls)'}",
        "architecture": platform.machine(),
        "cpu": _cpu_name(),
        "cores": psutil.cpu_count(logical=False),
        "usable_cpus": len(system.cpus()),
        "memory_bytes": psutil.virtual_memory().total,
        "versions": dict(_versions()),
    }


@cache
def fingerprint() -> str:
    """Alike on equal machines. The host's name is left out: a container gets a new one at each start."""
    record = describe() | {"host": None, "memory_bytes": None}
    return sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()[:16]


@cache
def _versions() -> dict[str, str]:
    return {"hoplab": __version__, "python": platform.python_version()} | {
        name: version(name) for name in PACKAGES
    }


@cache
def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
