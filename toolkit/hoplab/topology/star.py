"""The star."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoplab.specs import Spec
from hoplab.topology.base import Bisection, Topology, pairs_of
from hoplab.topology.routing import Rule
from hoplab.topology.sizing import counted


class Star(Topology):
    def __init__(self, ranks: int) -> None:
        self.name, self.ranks, self.rule, self.shape = "star", ranks, Rule.STAR, (ranks,)

    @property
    def channels(self) -> int:
        return 2 * (self.ranks - 1)

    @property
    def degree(self) -> int:
        return self.ranks - 1

    @property
    def diameter(self) -> int:
        return min(2, self.ranks - 1)

    @property
    def total_distance(self) -> int:
        return 2 * (self.ranks - 1) ** 2

    def distances(self, sources: ArrayLike, targets: ArrayLike) -> NDArray[np.int64]:
        here, there = pairs_of(sources, targets)
        return (here != there) * (np.sign(here) + np.sign(there))

    def neighbours(self, node: int) -> list[int]:
        return [0] if node else list(range(1, self.ranks))

    def known_bisection(self) -> Bisection:
        return Bisection(self.ranks // 2, exact=True)


def star(spec: Spec, ranks: int | None) -> Topology | None:
    """Rank 0 is linked to every other. For a switch in the middle, take fattree:levels=1."""
    ranks = counted(spec, ranks)
    return None if ranks is None else Star(ranks)
