"""What every workload offers to the code that times it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from hoplab.kernels.cases import Case
from hoplab.kernels.workloads.pattern import Pattern

# Makes `warm` untimed calls, then `calls` timed ones, and returns this rank's nanoseconds for the latter.
Loop = Callable[[int, int], int]


class Workload(ABC):
    """One rank's part in a case. Making one communicates nothing and allocates nothing."""

    timed_per_call = 1  # What a call's time is divided by: 2 for a round trip.
    first_bytes = 0
    second_bytes = 0
    algorithm: str | None = None

    def __init__(self, case: Case, rank: int, ranks: int) -> None:
        self.case, self.rank, self.ranks = case, rank, ranks
        self.dtype = case.element_type()

    def footprint_bytes(self, node: Any) -> int:
        return self.first_bytes + self.second_bytes

    def allocate(self, empty: Callable[[int], np.ndarray]) -> None:
        """Take the two buffers, as arrays of bytes."""
        self.first, self.second = empty(self.first_bytes), empty(self.second_bytes)

    def pattern(self, rank: int, reduction: str | None = None) -> Pattern:
        return Pattern.random(self.dtype, self.case.seed or 0, rank, reduction)

    @abstractmethod
    def verify(self, loop: Loop) -> bool:
        """Run the very loop that will be timed on known data. Is this rank's result right?"""

    @abstractmethod
    def shape(self) -> dict[str, int]:
        """What a loop must know beside the buffers and the size. `verify` varies it, so ask at every run."""

    @abstractmethod
    def traffic(self) -> tuple[float, float]:
        """The messages and bytes that this rank sends in one timed unit, once its loop is made."""

    @abstractmethod
    def compiled_loop(self, node: Any) -> Loop:
        """The loop over the case's API."""

    @abstractmethod
    def python_loop(self, node: Any, link: Any) -> Loop:
        """The same loop in plain Python, over a baseline's `send` and `recv`."""
