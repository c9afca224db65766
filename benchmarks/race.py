"""The engines' side of a race. A peer is one more contender in hoplab's own timing loop."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.entry import Entry
from benchmarks.peers.client import PeerLoop
from hoplab.kernels.cases import Samples
from hoplab.kernels.measure import Field, workload_for
from hoplab.kernels.memory import private_bytes
from hoplab.kernels.timing import Contender

BATCH_NS = 3_000_000  # Longer than a study's, so that waking a peer is a smaller part of its warm-up.


def race(node: Any, entries: Sequence[Entry], folders: Mapping[str, Path], rounds: int) -> list[Samples]:
    with Field(node, rounds, BATCH_NS) as field:
        return [
            _enter_peer(field, entry, folders[entry.peer]) if entry.peer else field.enter(entry.case)
            for entry in entries
        ]


def _enter_peer(field: Field, entry: Entry, folder: Path) -> Samples:
    workload = workload_for(entry.case, field.node)
    workload.allocate(private_bytes)
    loop = PeerLoop(folder, workload, entry.memcpy)
    contender = Contender(loop.timed, 1 if entry.memcpy else workload.timed_per_call, Samples(), loop.lost_ns)
    return field.admit(contender, verified=entry.memcpy or workload.verify(loop.on_our_data))
