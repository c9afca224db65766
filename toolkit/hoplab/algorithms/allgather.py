"""Allgathers: every rank gets block `r` from rank `r`."""

from hoplab.algorithms.patterns import doublings, everyone_else, lg, ring_allgather
from hoplab.algorithms.registry import Cost, algorithm
from hoplab.schedule.builder import Builder


@algorithm("allgather", cost=lambda p, m: Cost(rounds=p - 1, bytes=(p - 1) * m))
def ring(plan: Builder) -> None:
    """Pass each block once round the ring. Bandwidth-optimal; latency grows with p."""
    ring_allgather(plan)


@algorithm("allgather", cost=lambda p, m: Cost(rounds=lg(p), bytes=(p - 1) * m))
def bruck(plan: Builder) -> None:
    """Send all that is known so far to the rank 1, 2, 4, … behind. The fewest rounds for any p."""
    rank, p = plan.ranks, plan.size
    for distance in doublings(p):
        plan.step().send(rank, (rank - distance) % p, block=rank, count=min(distance, p - distance))


@algorithm("allgather", cost=lambda p, m: Cost(rounds=p - 1, bytes=(p - 1) * m))
def linear(plan: Builder) -> None:
    """Every rank sends its block to all the others at once, so none waits for a third."""
    source, target = everyone_else(plan)
    plan.step().send(source, target, block=source)
