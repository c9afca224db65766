"""Which of a topology's nodes each rank of a program runs on."""

from collections.abc import Callable, Sequence
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hoplab.errors import UnsupportedError, UsageError, unknown_name
from hoplab.formats.sheet import read_grid
from hoplab.topology.base import Topology
from hoplab.topology.grid import Grid

Nodes = NDArray[np.int64]


def identity(topology: Topology, seed: int) -> Nodes:
    """Rank r on node r."""
    return np.arange(topology.ranks)


def random(topology: Topology, seed: int) -> Nodes:
    """Shuffled by the seed, as a busy batch system might."""
    return np.random.default_rng(seed).permutation(topology.ranks)


def gray(topology: Topology, seed: int) -> Nodes:
    """Consecutive ranks differ in one bit: neighbours on a hypercube."""
    if topology.ranks.bit_count() > 1:
        raise UnsupportedError(f"a Gray code needs a power of two, not {topology.ranks} ranks. Try snake.")
    rank = np.arange(topology.ranks)
    return rank ^ rank >> 1


def snake(topology: Topology, seed: int) -> Nodes:
    """To and fro along a grid's rows: consecutive ranks are neighbours."""
    sides, rank = _sides(topology, "snake"), np.arange(topology.ranks)
    node = np.zeros_like(rank)
    for axis, side in enumerate(sides):
        turns, place = np.divmod(rank // prod(sides[axis + 1 :]), side)
        node = node * side + np.where(turns % 2, side - 1 - place, place)
    return node


def hilbert(topology: Topology, seed: int) -> Nodes:
    """Along a Hilbert curve: any run of ranks stays close together."""
    sides = [side for side in _sides(topology, "hilbert") if side > 1] or [1]
    if len(set(sides)) > 1 or sides[0].bit_count() > 1:
        raise UnsupportedError(f"a Hilbert curve needs equal sides of 2ⁿ, unlike {topology}. Try snake.")
    # Skilling's method: deal the bits of the Gray code out to the axes, then undo each level's turns.
    axes, bits, code = len(sides), sides[0].bit_length() - 1, gray(topology, seed)
    place = np.zeros((axes, topology.ranks), np.int64)
    for bit in range(axes * bits):
        place[axes - 1 - bit % axes] |= (code >> bit & 1) << bit // axes
    for level in range(1, bits):
        lower = (1 << level) - 1
        for axis in reversed(range(axes)):
            mirrored = place[axis] >> level & 1
            swapped = np.where(mirrored, 0, (place[0] ^ place[axis]) & lower)
            place[0] ^= np.where(mirrored, lower, swapped)
            place[axis] ^= swapped
    return np.asarray(np.ravel_multi_index(tuple(place), sides), np.int64)


def _sides(topology: Topology, name: str) -> tuple[int, ...]:
    if not isinstance(topology, Grid):
        raise UnsupportedError(f"the placement {name} needs a mesh or a torus, not {topology}. Try identity.")
    return topology.shape


PLACEMENTS: dict[str, Callable[[Topology, int], Nodes]] = {
    each.__name__: each for each in (identity, random, gray, snake, hilbert)
}


class Placement:
    """A user's own: rank r runs on `nodes[r]`. To a study, a plain list would be several values."""

    def __init__(self, nodes: Sequence[int] | np.ndarray, name: str = "own") -> None:
        given = np.asarray(nodes).ravel()
        if given.dtype.kind not in "iuf" or not np.array_equal(np.sort(given), np.arange(len(given))):
            raise UsageError(f"the placement {name} must name each node from 0 to {len(given) - 1} once.")
        self.nodes, self.name = given.astype(np.int64), name

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"hl.Placement({self.nodes.tolist()}, {self.name!r})"


def resolve(placement: object) -> str | Placement:
    """A name in its usual spelling, or the Placement that a list or a file of node numbers holds."""
    if isinstance(placement, Placement):
        return placement
    if not isinstance(placement, str | Path):
        return Placement(np.asarray(placement))
    if (name := str(placement).lower()) in PLACEMENTS:
        return name
    if not Path(placement).is_file():
        raise unknown_name("placement or file", str(placement), PLACEMENTS)
    numbers = read_grid(placement)
    return Placement(numbers[~np.isnan(numbers)], str(placement))


def place(topology: Topology, placement: object = "identity", seed: int | None = None) -> Nodes:
    """The node of each rank."""
    chosen = resolve(placement)
    if isinstance(chosen, str):
        return PLACEMENTS[chosen](topology, seed or 0)
    if len(chosen.nodes) != topology.ranks:
        raise UnsupportedError(
            f"the placement {chosen} is for {len(chosen.nodes)} ranks, not {topology.ranks}."
        )
    return chosen.nodes
