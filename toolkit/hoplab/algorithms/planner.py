"""Answering a communicator's request for a plan, and choosing what `auto` means."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from hoplab.algorithms import registry
from hoplab.errors import UsageError
from hoplab.schedule import collectives
from hoplab.schedule.builder import check_ranks
from hoplab.schedule.overlay import overlay
from hoplab.schedule.plan import Plan, PlanRequest
from hoplab.schedule.planning import plan_rank
from hoplab.schedule.schedule import Schedule
from hoplab.specs import Spec

KIB = 1024


class Rule(NamedTuple):
    """Use `algorithm` within these limits, both inclusive. The first rule that fits wins."""

    operation: str
    algorithm: str
    max_ranks: float = inf
    max_bytes: float = inf  # In OSU's convention.
    only_shared: bool = False


# Short messages take the fewest rounds and long ones the fewest bytes. On shared memory the receivers do the
# copying side by side, so one sender is no bottleneck, and forwarding only adds copies and waits.
RULES = (
    Rule("barrier", "dissemination"),
    Rule("bcast", "binomial", max_ranks=2),
    Rule("bcast", "linear", max_ranks=16, only_shared=True),
    Rule("bcast", "binomial", max_ranks=7),
    Rule("bcast", "binomial", max_bytes=64 * KIB),
    Rule("bcast", "scatter_allgather", max_ranks=1024),  # Its ring sends p² messages.
    Rule("bcast", "binomial"),
    Rule("scatter", "linear", max_ranks=3),
    Rule("scatter", "linear", only_shared=True),
    Rule("scatter", "binomial"),
    Rule("gather", "linear", max_ranks=3),
    Rule("gather", "linear", only_shared=True),
    Rule("gather", "binomial"),
    Rule("allgather", "linear", max_ranks=3),
    Rule("allgather", "bruck", max_bytes=2 * KIB),
    Rule("allgather", "linear", only_shared=True),
    Rule("allgather", "ring", max_ranks=1024),
    Rule("allgather", "bruck"),
    Rule("alltoall", "linear", max_ranks=7, only_shared=True),
    Rule("alltoall", "pairwise", max_ranks=7),
    Rule("alltoall", "bruck", max_bytes=256),
    Rule("alltoall", "linear", only_shared=True),
    Rule("alltoall", "pairwise"),
    Rule("reduce", "binomial"),
    Rule("allreduce", "recursive_doubling", max_bytes=8 * KIB),
    Rule("allreduce", "rabenseifner"),
    Rule("reduce_scatter", "pairwise"),
    Rule("scan", "recursive_doubling"),
)


@dataclass(frozen=True)
class Planner:
    """Plain data, so that it travels to engines and answers alike on all of them."""

    rules: tuple[Rule, ...] = RULES

    def choose(self, operation: str, ranks: int, size_bytes: int, shared: bool = False) -> str:
        """The algorithm that `auto` stands for. `shared`: the ranks map each other's memory."""
        collectives.get(operation)
        for rule in self.rules:
            fits = (
                ranks <= rule.max_ranks and size_bytes <= rule.max_bytes and (shared or not rule.only_shared)
            )
            if rule.operation == operation and fits:
                return rule.algorithm
        raise UsageError(
            f"no rule covers {operation} of {size_bytes} bytes on {ranks} ranks. Name an algorithm."
        )

    def __call__(self, request: PlanRequest) -> Plan:
        operation, spec, ranks = request.operation, request.algorithm, request.ranks
        check_ranks(ranks, request.root)
        if not 0 <= request.rank < ranks or request.count < 0 or request.itemsize < 1:
            raise UsageError(
                f"cannot plan {request.count} elements of {request.itemsize} bytes for rank {request.rank} "
                f"of {ranks}. Check the rank and the sizes."
            )
        if Spec.parse(spec) == Spec("auto"):
            spec = self.choose(operation, ranks, request.count * request.itemsize, request.shared)
        root = request.root if collectives.get(operation).rooted else 0
        schedule = _schedule(registry.get(operation, spec), spec, ranks, root, request.topology)
        return plan_rank(schedule, replace(request, algorithm=spec))


@lru_cache(maxsize=32)  # A sweep over sizes asks for the same few schedules again and again.
def _schedule(entry: registry.Algorithm, spec: str, ranks: int, root: int, topology: Any) -> Schedule:
    schedule = registry.build(entry.operation, spec, ranks, root)
    if topology is None or topology == "full":
        return schedule
    from hoplab.topology import resolve  # Most engines never need it.

    return overlay(schedule, resolve(topology, ranks))
