"""The dragonfly: groups of fully linked routers, with one link between every two groups."""

from math import isqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoplab.errors import UnsupportedError
from hoplab.specs import Spec
from hoplab.topology.base import Bisection, Topology, pairs_of
from hoplab.topology.routing import Rule
from hoplab.topology.sizing import factors, option, speed

SIZES = ["groups", "routers", "hosts"]


class Dragonfly(Topology):
    """A group's links to the groups 1, 2, 3... after it are dealt to its routers, `links` to each in turn."""

    def __init__(self, name: str, groups: int, routers: int, hosts: int, links: int, outer: float) -> None:
        self.name, self.groups, self.routers, self.hosts, self._links = name, groups, routers, hosts, links
        self.ranks, self.switches = groups * routers * hosts, groups * routers
        self.rule, self.shape = Rule.DRAGONFLY, (groups, routers, hosts, links)
        self.speeds, self.widths = (1.0, 1.0, outer), (1, 1, 1)

    @property
    def channels(self) -> int:
        return 2 * self.ranks + self.switches * (self.routers - 1) + self.groups * (self.groups - 1)

    @property
    def degree(self) -> int:
        return 1

    @property
    def diameter(self) -> int:
        local = self.routers > 1
        return 2 * (self.ranks > 1) + (1 + 2 * local if self.groups > 1 else local)

    @property
    def total_distance(self) -> int:
        within = self.routers * (self.routers - 1)
        between = self.groups * (self.groups - 1) * (self.routers**2 + 2 * within)
        return 2 * self.ranks * (self.ranks - 1) + self.hosts**2 * (self.groups * within + between)

    def distances(self, sources: ArrayLike, targets: ArrayLike) -> NDArray[np.int64]:
        here, there = pairs_of(sources, targets)
        (group, router), (far_group, far_router) = (
            np.divmod(end // self.hosts, self.routers) for end in (here, there)
        )
        leaving, entering = self._gate(group, far_group), self._gate(far_group, group)
        between = np.where(
            group == far_group, router != far_router, 1 + (router != leaving) + (far_router != entering)
        )
        return 2 * (here != there) + between

    def _gate(self, group: ArrayLike, other: ArrayLike) -> NDArray[np.int64]:
        """The router of `group` that has the link to `other`."""
        return (np.subtract(other, group) - 1) % self.groups // self._links

    def neighbours(self, node: int) -> list[int]:
        if node < self.ranks:
            return [self.ranks + node // self.hosts]
        switch = node - self.ranks
        group, router = divmod(switch, self.routers)
        ahead = range(router * self._links + 1, min((router + 1) * self._links + 1, self.groups))
        others = [(group + step) % self.groups for step in ahead]
        switches = [group * self.routers + other for other in range(self.routers) if other != router]
        switches += [other * self.routers + int(self._gate(other, group)) for other in others]
        return [
            *range(switch * self.hosts, (switch + 1) * self.hosts),
            *sorted(self.ranks + s for s in switches),
        ]

    def known_bisection(self) -> Bisection | None:
        return None if self.groups % 2 else Bisection(min(self.groups**2 // 4, self.ranks // 2), exact=False)


def dragonfly(spec: Spec, ranks: int | None) -> Topology | None:
    """Groups of routers, each group linked to every other, such as dragonfly:groups=9,routers=4,hosts=2."""
    spec.allow([*SIZES, "links", "outer"])
    sizes = _balanced(ranks) if not spec.argument and not spec.options.keys() & set(SIZES) else None
    sizes = sizes or factors(spec, SIZES[::-1], ranks)
    if sizes is None:
        return None
    groups, routers, hosts = (sizes[key] for key in SIZES)
    needed = max(1, -(-(groups - 1) // routers))
    links = option(spec, "links") or needed
    if links < needed:
        raise UnsupportedError(
            f"{spec} cannot link {groups} groups. Give each router {needed} links or more."
        )
    name = Spec(spec.name, options={key: str(sizes[key]) for key in SIZES} | spec.options)
    return Dragonfly(str(name), groups, routers, hosts, links, speed(spec, "outer", 1.0))


def _balanced(ranks: int | None) -> dict[str, int] | None:
    """The balanced proportions, if the ranks fit: as many global links as hosts, and twice the routers."""
    hosts = isqrt(isqrt((ranks or 0) // 4))
    sizes = {"groups": 2 * hosts**2 + 1, "routers": 2 * hosts, "hosts": hosts}
    return sizes if hosts and ranks == sizes["groups"] * 2 * hosts**2 else None
