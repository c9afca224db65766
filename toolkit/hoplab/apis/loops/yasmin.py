"""Workloads as a user of YASMIN would write them. In `halo`, a barrier precedes each sweep."""

from hoplab.apis.loops import mapped
from hoplab.apis.loops.mapped import open_counter
from hoplab.apis.mapped import sync
from hoplab.apis.mapped.segments import Team
from hoplab.apis.tasks import Halo, Loop
from hoplab.apis.yasmin import Group

__all__ = ["open_counter", "open_halo"]


def open_halo(world: Group, task: Halo) -> Loop:
    return mapped.open_halo(world, task, sync.pass_barrier, Team.of(world).barrier("create_barrier"))
