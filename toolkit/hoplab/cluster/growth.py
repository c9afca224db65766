"""Engines that join a call which is already running, because one of its ranks has asked for them."""

from typing import NamedTuple

import psutil

from hoplab.cluster.layout import Layout
from hoplab.cluster.policy import policy_file, read_policy
from hoplab.errors import UsageError

ENGINE_BYTES = 100 * 2**20  # Less than any engine's own memory: what this refuses could never have run.


class Enlistment(NamedTuple):
    """The newcomers run `target`, and are ready once they announce that they serve."""

    engines: int
    target: str
    arguments: bytes


def check_room(layout: Layout, ranks: int, running: int) -> None:
    """Raise unless a Lab with `running` engines can have `ranks`."""
    memory_bytes = psutil.virtual_memory().total
    if not layout.grows and ranks > layout.ranks:
        raise UsageError(f"this Lab has {layout.ranks} ranks and cannot grow to {ranks}. Start a larger one.")
    here = ranks if layout.grows else sum(x.ranks for x in layout.islands if not x.is_remote)
    if layout.client is None and (most := read_policy().ranks) and here > most:
        raise UsageError(
            f"this server allows a Lab {most} rank{'s' * (most > 1)}, not {here} ({policy_file()}). "
            'Use fewer ranks, or origin="simulated".'
        )
    if here > running and layout.client is None and here * ENGINE_BYTES > memory_bytes:
        raise UsageError(
            f"{here} engines do not fit in this machine's {memory_bytes / 2**30:.0f} GiB of memory. "
            'Use fewer ranks, or origin="simulated".'
        )
