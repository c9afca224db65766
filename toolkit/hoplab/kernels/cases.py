"""What can be measured, and what a measurement returns. Plain data: no numba here."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hoplab.errors import UnsupportedError, UsageError, unknown_name
from hoplab.units import format_size

ROUNDS = 15  # The fewest whose median has a useful 95% interval after a few are set aside.
LARGEST_BYTES = 1 << 30
BUFFERS = ("shared", "private")

# Within one mood the crossing wanders by tens of percent; between moods it changes several times over.
MOOD_RATIO = 2.0


@dataclass(frozen=True)
class Operation:
    """A thing to time. `workload` is `module:Class`, imported only on engines."""

    name: str
    summary: str
    workload: str
    collective: bool = True
    min_ranks: int = 1
    sized: bool = True
    rooted: bool = False
    reduces: bool = False


def _pair(name: str, summary: str, workload: str) -> Operation:
    return Operation(name, summary, f"hoplab.kernels.workloads.{workload}", collective=False, min_ranks=2)


def _collective(name: str, summary: str, **traits: bool) -> Operation:
    return Operation(name, summary, "hoplab.kernels.workloads.collective:Collective", **traits)


OPERATIONS = {
    operation.name: operation
    for operation in (
        _pair("pingpong", "half the round trip between ranks 0 and 1", "echo:PingPong"),
        _pair("bandwidth", "time per message of a stream between ranks 0 and 1", "echo:Bandwidth"),
        _collective("barrier", "nobody leaves until everybody has come", sized=False),
        _collective("bcast", "the root's vector to every rank", rooted=True),
        _collective("scatter", "one of the root's blocks to each rank", rooted=True),
        _collective("gather", "every rank's block to the root", rooted=True),
        _collective("allgather", "every rank's block to every rank"),
        _collective("alltoall", "a different block from every rank to every rank"),
        _collective("reduce", "all vectors combined, at the root", rooted=True, reduces=True),
        _collective("allreduce", "all vectors combined, at every rank", reduces=True),
        _collective("reduce_scatter", "all vectors combined, one block at each rank", reduces=True),
        _collective("scan", "the vectors of ranks 0 to r combined, at rank r", reduces=True),
    )
}


def operation(name: str) -> Operation:
    if name not in OPERATIONS:
        raise unknown_name("operation", name, OPERATIONS)
    return OPERATIONS[name]


@dataclass(frozen=True)
class Case:
    """One point to measure. `None` leaves a choice to the engines, and `Samples` names what they took."""

    operation: str
    size_bytes: int = 0
    api: str = "comm"
    transport: str | None = None
    algorithm: str | None = None
    topology: Any = None  # A spec or a Topology: the collective runs as an overlay on it.
    root: int | None = None
    dtype: str | None = None
    reduction: str | None = None
    buffers: str | None = None
    seed: int | None = None

    @property
    def overlay(self) -> Any:
        """The topology to forward on, or None where every rank reaches every other."""
        return None if getattr(self.topology, "name", self.topology) == "full" else self.topology

    def element_type(self) -> np.dtype:
        """Bytes, unless the operation reduces: then 8-byte numbers if they fit the size."""
        if self.dtype is not None:
            return np.dtype(self.dtype)
        if not operation(self.operation).reduces or self.size_bytes % 8:
            return np.dtype(np.uint8)
        return np.dtype(np.float64 if self.reduction in (None, "sum", "prod", "min", "max") else np.int64)

    def check(self, ranks: int) -> None:
        """Raise `UnsupportedError` if no API could run this on `ranks` ranks."""
        traits = operation(self.operation)
        if self.buffers not in (None, *BUFFERS):
            raise unknown_name("buffers", self.buffers, BUFFERS)
        if self.size_bytes < 0:
            raise UsageError(f"the size {self.size_bytes} is negative. Give 0 bytes or more.")
        if ranks < traits.min_ranks:
            raise UnsupportedError(f"{self.operation} needs at least {traits.min_ranks} ranks, not {ranks}.")
        if self.size_bytes > LARGEST_BYTES:
            raise UnsupportedError(
                f"sizes above {format_size(LARGEST_BYTES)} can be simulated, not measured."
            )
        if traits.rooted and not 0 <= (self.root or 0) < ranks:
            raise UnsupportedError(f"there is no root {self.root} among ranks 0 to {ranks - 1}.")
        dtype = self.element_type()
        if self.size_bytes % dtype.itemsize:
            raise UnsupportedError(
                f"{self.size_bytes} bytes is not a whole number of {dtype} elements. "
                f"Give a multiple of {dtype.itemsize}, or a narrower dtype."
            )


@dataclass
class Samples:
    """What one case measured. The three lists have one entry a round, and are empty unless status is `ok`."""

    status: str = "ok"  # Or "skipped: why", or "failed: why".
    verified: bool = False
    algorithm: str | None = None
    transport: str | None = None
    buffers: str | None = None
    dtype: str | None = None
    oversubscribed: bool = False
    calls: int = 0  # In one batch.
    time_us: list[float] = field(default_factory=list)  # Per call, on the slowest rank.
    crossing_ns: list[float] = field(default_factory=list)  # NaN where ranks 0 and 1 have no core each.
    disturbed: list[bool] = field(default_factory=list)  # Other load, or a change of mood, during the batch.
    counters: dict[str, float] = field(default_factory=dict)  # Per call, over all ranks.
