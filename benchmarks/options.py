"""What the command line asked of the suites."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    quick: bool = False
    sizes: Sequence[int] = ()
    operations: Sequence[str] = ()

    def choose_sizes(self, full: Sequence[int], quick: Sequence[int]) -> Sequence[int]:
        return self.sizes or (quick if self.quick else full)

    def choose_operations(self, default: Sequence[str]) -> Sequence[str]:
        return self.operations or default
