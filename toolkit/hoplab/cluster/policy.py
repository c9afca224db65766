"""How Labs share a machine, as its instructor has set it down."""

import os
import sys
from dataclasses import dataclass, fields
from math import inf
from pathlib import Path
from typing import Any

from hoplab.errors import UsageError, unknown_name
from hoplab.formats.text import read_toml
from hoplab.units import format_size, parse_size

VARIABLE = "HOPLAB_SERVER"
FILES = (Path(sys.prefix, "etc/hoplab/server.toml"), Path("/etc/hoplab/server.toml"))
VERSION = 1
LEAST_MEMORY_BYTES = 512 << 20  # An engine takes about this much to compile a kernel.
LONGEST_MINUTES = 1e6  # Timers overflow not far beyond.


@dataclass(frozen=True)
class Policy:
    ranks: int | None = None  # The most that one Lab may start on this machine.
    memory: int | None = None  # Resident bytes of each engine.
    queue: bool = False  # Calls wait for cores of their own.
    turn_seconds: float = 30  # Then a call that keeps others waiting shares its cores.
    wait_minutes: float = 10  # Then a call gives up its place in the queue.
    idle_minutes: float = 30
    folder: str = "/tmp/hoplab.cores"  # Not $TMPDIR, which may be each user's own.


KEYS = [field.name for field in fields(Policy)]


def policy_file() -> Path | None:
    if named := os.environ.get(VARIABLE):
        return Path(named)
    return next((file for file in FILES if os.path.exists(file)), None)  # noqa: PTH110  # It never raises.


def read_policy() -> Policy:
    """Read anew for each call, so that a change reaches notebooks that are open."""
    if (file := policy_file()) is None:
        return Policy()
    settings = read_toml(file, KEYS)
    try:
        if (version := settings.pop("version", VERSION)) != VERSION:
            raise UsageError(f"it has version {version!r}, and this hoplab reads {VERSION}.")
        return Policy(**{key: _checked(key, value) for key, value in settings.items()})
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None


def _checked(key: str, value: Any) -> Any:
    match key:
        case "ranks":
            valid, wanted = type(value) is int and value >= 1, "a whole number from 1"
        case "memory":
            nbytes = parse_size(value)
            if nbytes >= LEAST_MEMORY_BYTES:
                return nbytes
            valid, wanted = False, f'a size from {format_size(LEAST_MEMORY_BYTES)}, such as "2GiB"'
        case "queue":
            valid, wanted = isinstance(value, bool), "true or false"
        case "folder":
            valid = isinstance(value, str) and value.startswith("/") and "\0" not in value
            wanted = "an absolute path"
        case "turn_seconds" | "wait_minutes" | "idle_minutes":
            if type(value) in (int, float) and 0 < value <= inf:
                return min(value, LONGEST_MINUTES)
            valid, wanted = False, "a positive number, or inf"
        case _:
            raise unknown_name("setting", key, KEYS)
    if not valid:
        raise UsageError(f"{key} must be {wanted}, not {value!r}.")
    return value
