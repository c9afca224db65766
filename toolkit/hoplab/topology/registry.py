"""Topologies by name."""

import os
from collections.abc import Callable
from numbers import Integral
from typing import Any

from hoplab.errors import UnsupportedError, UsageError, unknown_name
from hoplab.specs import Spec, names_a_file
from hoplab.topology.base import Topology
from hoplab.topology.dragonfly import dragonfly
from hoplab.topology.full import full
from hoplab.topology.graph import from_networkx, heawood, petersen
from hoplab.topology.grid import hypercube, line, mesh, ring, torus
from hoplab.topology.kautz import kautz
from hoplab.topology.sizing import MAX_RANKS
from hoplab.topology.spidergon import octagon, spidergon
from hoplab.topology.star import star
from hoplab.topology.tree import clusters, fattree, smp

# A maker takes its size from the spec, or else from the ranks, and returns None if neither gives one.
Maker = Callable[[Spec, int | None], Topology | None]
MAKERS: dict[str, Maker] = {
    maker.__name__: maker
    for maker in (
        *(full, ring, mesh, torus, hypercube, fattree, line, star, dragonfly, smp, clusters),
        *(spidergon, octagon, kautz, petersen, heawood),
    )
}


def names() -> list[str]:
    return list(MAKERS)


def summary(name: str) -> str:
    """One line on a topology, for menus and lists."""
    return _maker(name).__doc__ or ""


def fixed_ranks(topology: Any) -> int | None:
    """The ranks of `mesh:4x4`; None for `mesh`, which takes its size from a study."""
    made = _make(topology, None)
    return None if made is None else made.ranks


def resolve(topology: Any, ranks: int | None = None) -> Topology:
    """The topology of a spec, a file or a NetworkX graph. An impossible size raises UnsupportedError.

    >>> resolve("mesh", 12).name
    'mesh:3x4'
    >>> resolve("torus:4x4").route(0, 7)
    [0, 3, 7]
    """
    if ranks is not None:
        if isinstance(ranks, bool) or not isinstance(ranks, Integral) or not 1 <= ranks <= MAX_RANKS:
            raise UsageError(f"cannot wire {ranks!r} ranks. Give a whole number from 1 to {MAX_RANKS}.")
        ranks = int(ranks)
    made = _make(topology, ranks)
    if made is None:
        raise UsageError(
            f"{topology} has no size. Give the number of ranks, or write a size, as in ring:8, mesh:4x4, "
            "hypercube:dims=3 or fattree:arity=4,levels=2."
        )
    if ranks not in (None, made.ranks):
        raise UnsupportedError(
            f"{topology} has {made.ranks} ranks, not {ranks}. Leave out the ranks or the topology's size."
        )
    return made


def is_networkx(topology: object) -> bool:
    return hasattr(topology, "to_directed")


def is_file(topology: object) -> bool:
    return isinstance(topology, os.PathLike) or (isinstance(topology, str) and names_a_file(topology, MAKERS))


def _maker(name: str) -> Maker:
    if name not in MAKERS:
        raise unknown_name("topology", name, MAKERS)
    return MAKERS[name]


def _make(topology: Any, ranks: int | None) -> Topology | None:
    if isinstance(topology, Topology):
        return topology
    if is_networkx(topology):
        return from_networkx(topology)
    if is_file(topology):
        from hoplab.topology import files  # With all the readers, which a name does without.

        return files.read(topology)
    if not isinstance(topology, str):
        raise UsageError(
            f"{topology!r:.60} is not a topology. Give a name such as 'mesh:4x4', a file or a graph."
        )
    spec = Spec.parse(topology)
    made = _maker(spec.name)(spec, ranks)
    if made is not None and made.ranks > MAX_RANKS:
        raise UsageError(f"{topology} has more than {MAX_RANKS} ranks. Choose a smaller one.")
    return made
