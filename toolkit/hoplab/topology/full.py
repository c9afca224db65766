"""The complete graph."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoplab.specs import Spec
from hoplab.topology.base import Bisection, Topology
from hoplab.topology.routing import Rule
from hoplab.topology.sizing import counted


class Full(Topology):
    def __init__(self, ranks: int) -> None:
        self.name, self.ranks, self.rule, self.shape = "full", ranks, Rule.DIRECT, (ranks,)

    @property
    def channels(self) -> int:
        return self.ranks * (self.ranks - 1)

    @property
    def degree(self) -> int:
        return self.ranks - 1

    @property
    def diameter(self) -> int:
        return min(1, self.ranks - 1)

    @property
    def total_distance(self) -> int:
        return self.channels

    def distances(self, sources: ArrayLike, targets: ArrayLike) -> NDArray[np.int64]:
        return np.not_equal(sources, targets).astype(np.int64)

    def neighbours(self, node: int) -> list[int]:
        return [*range(node), *range(node + 1, self.ranks)]

    def linked(self, node: int, other: int) -> bool:
        return node != other and 0 <= node < self.ranks and 0 <= other < self.ranks

    def known_bisection(self) -> Bisection:
        return Bisection(self.ranks**2 // 4, exact=True)


def full(spec: Spec, ranks: int | None) -> Topology | None:
    """Every rank has a link of its own to every other."""
    ranks = counted(spec, ranks)
    return None if ranks is None else Full(ranks)
