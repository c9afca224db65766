"""Topologies by name."""

from collections.abc import Callable
from numbers import Integral

from hoplab.errors import UnsupportedError, UsageError, unknown_name
from hoplab.specs import Spec
from hoplab.topology.base import Topology
from hoplab.topology.fattree import fattree
from hoplab.topology.full import full
from hoplab.topology.grid import hypercube, mesh, ring, torus
from hoplab.topology.sizing import MAX_RANKS

# A maker takes its size from the spec, or else from the ranks, and returns None if neither gives one.
Maker = Callable[[Spec, int | None], Topology | None]
MAKERS: dict[str, Maker] = {maker.__name__: maker for maker in (full, ring, mesh, torus, hypercube, fattree)}


def names() -> list[str]:
    return list(MAKERS)


def summary(name: str) -> str:
    """One line on a topology, for menus and lists."""
    return _maker(name).__doc__ or ""


def fixed_ranks(topology: str | Topology) -> int | None:
    """The ranks of `mesh:4x4`; None for `mesh`, which takes its size from a study."""
    made = _make(topology, None)
    return None if made is None else made.ranks


def resolve(topology: str | Topology, ranks: int | None = None) -> Topology:
    """The topology that a spec describes. An impossible number of ranks raises UnsupportedError.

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


def _maker(name: str) -> Maker:
    if name not in MAKERS:
        raise unknown_name("topology", name, MAKERS)
    return MAKERS[name]


def _make(topology: str | Topology, ranks: int | None) -> Topology | None:
    if isinstance(topology, Topology):
        return topology
    if not isinstance(topology, str):
        raise UsageError(f"{topology!r} is not a topology. Give a name such as 'ring' or 'mesh:4x4'.")
    spec = Spec.parse(topology)
    made = _maker(spec.name)(spec, ranks)
    if made is not None and made.ranks > MAX_RANKS:
        raise UsageError(f"{topology} has more than {MAX_RANKS} ranks. Choose a smaller one.")
    return made
