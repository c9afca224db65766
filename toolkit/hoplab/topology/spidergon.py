"""The Spidergon and the Octagon, which were designed as networks on a chip."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoplab.errors import UnsupportedError, UsageError
from hoplab.specs import Spec
from hoplab.topology.base import Bisection, Topology, pairs_of
from hoplab.topology.routing import Rule
from hoplab.topology.sizing import counted


class Spidergon(Topology):
    def __init__(self, name: str, ranks: int) -> None:
        self.name, self.ranks, self.rule, self.shape = name, ranks, Rule.SPIDERGON, (ranks,)

    @property
    def channels(self) -> int:
        return 3 * self.ranks

    @property
    def degree(self) -> int:
        return 3

    @property
    def diameter(self) -> int:
        return -(-self.ranks // 4)

    @property
    def total_distance(self) -> int:
        near, far = self.ranks // 4, self.diameter  # The most hops round the ring, and after going across.
        return self.ranks * (near * (near + 1) + far * (far + 1) - 1)

    def distances(self, sources: ArrayLike, targets: ArrayLike) -> NDArray[np.int64]:
        here, there = pairs_of(sources, targets)
        from_opposite = np.abs(np.abs(here - there) - self.ranks // 2)
        return np.minimum(self.ranks // 2 - from_opposite, 1 + from_opposite)

    def neighbours(self, node: int) -> list[int]:
        return sorted((node + step) % self.ranks for step in (-1, 1, self.ranks // 2))

    def known_bisection(self) -> Bisection:
        """A ladder closed with a twist, cut twice between rungs. An odd number of rungs costs one more."""
        return Bisection(4 + self.ranks // 2 % 2, exact=True)


def spidergon(spec: Spec, ranks: int | None) -> Topology | None:
    """A ring in which each rank is also linked to the one opposite."""
    ranks = counted(spec, ranks)
    if ranks is not None and (ranks % 2 or ranks < 4):
        raise UnsupportedError(
            f"a Spidergon needs an even number from 4, not {ranks} ranks. Use 8 or 16, say."
        )
    return None if ranks is None else Spidergon("spidergon", ranks)


def octagon(spec: Spec, ranks: int | None) -> Topology:
    """The Spidergon of 8 ranks."""
    if counted(spec, 8) != 8:
        raise UsageError(f"an Octagon has 8 ranks. Write spidergon:{spec.argument}.")
    return Spidergon("octagon", 8)
