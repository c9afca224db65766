"""The k-ary n-tree."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoplab.errors import UnsupportedError, UsageError
from hoplab.specs import Spec
from hoplab.topology.base import Topology
from hoplab.topology.routing import Rule
from hoplab.topology.sizing import MAX_AXES, option

USUAL_ARITY = 4  # Eight-port switches, as in most drawings of a fat tree.


class FatTree(Topology):
    """Switches are numbered level by level, from those next to the ranks upwards.

    Two switches on levels l and l + 1 are linked when their places in the level, written in base `arity`,
    differ at most in digit l.
    """

    def __init__(self, arity: int, levels: int) -> None:
        self.name = f"fattree:arity={arity},levels={levels}"
        self.arity, self.levels = arity, levels
        self.ranks, self.switches = arity**levels, levels * arity ** (levels - 1)
        self.rule, self.shape = Rule.TREE, (arity,) * levels

    @property
    def channels(self) -> int:
        return 2 * self.levels * self.ranks

    @property
    def degree(self) -> int:
        return 1

    @property
    def diameter(self) -> int:
        return 2 * self.levels

    @property
    def total_distance(self) -> int:
        return 2 * self.ranks * sum(self.ranks - self.arity**level for level in range(self.levels))

    def distances(self, sources: ArrayLike, targets: ArrayLike) -> NDArray[np.int64]:
        here, there = np.broadcast_arrays(np.asarray(sources, np.int64), np.asarray(targets, np.int64))
        hops = np.zeros(here.shape, np.int64)
        for level in range(self.levels):
            hops += 2 * (here // self.arity**level != there // self.arity**level)
        return hops

    def neighbours(self, node: int) -> list[int]:
        if node < self.ranks:
            return [self.ranks + node // self.arity]
        width = self.ranks // self.arity
        level, place = divmod(node - self.ranks, width)

        def switches(on_level: int, digit: int) -> range:
            stride = self.arity**digit
            first = self.ranks + on_level * width + place - place // stride % self.arity * stride
            return range(first, first + self.arity * stride, stride)

        below = (
            switches(level - 1, level - 1) if level else range(place * self.arity, (place + 1) * self.arity)
        )
        return [*below, *(switches(level + 1, level) if level + 1 < self.levels else ())]


def fattree(spec: Spec, ranks: int | None) -> Topology | None:
    """Levels of switches with full bisection, such as fattree:arity=4,levels=2."""
    spec.allow(["arity", "levels"])
    if spec.argument:
        raise UsageError(f"cannot read {str(spec)!r}. Write it like fattree:arity=4,levels=2.")
    arity, levels = option(spec, "arity", least=2), option(spec, "levels", most=MAX_AXES)
    if arity and levels:
        return FatTree(arity, levels)
    if ranks is None:
        return None
    # A lone switch is hardly a tree: it must be asked for, unless it is as small as the usual ones.
    lone = arity or levels or ranks in (2, USUAL_ARITY)
    fits = [
        (k, n)
        for n in range(1 if lone else 2, MAX_AXES + 1)
        if (k := round(ranks ** (1 / n))) > 1 and k**n == ranks and arity in (None, k) and levels in (None, n)
    ]
    if not fits:
        raise UnsupportedError(
            f"{spec} cannot have {ranks} ranks: it needs arity to the power of levels. "
            f"Use a number such as {(arity or USUAL_ARITY) ** (levels or 2)}."
        )
    return FatTree(*min(fits, key=lambda fit: (fit[0] != USUAL_ARITY, fit[0])))
