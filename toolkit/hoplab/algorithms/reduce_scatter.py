"""Reduce-scatters: rank `r` gets share `r` of the combination of all ranks' vectors."""

from hoplab.algorithms.patterns import ring_reduce_scatter
from hoplab.algorithms.registry import Cost, algorithm
from hoplab.schedule.builder import Builder


def _one_share_a_step(p: int, m: int) -> Cost:
    return Cost(rounds=p - 1, bytes=(p - 1) * m / p, reduced=(p - 1) * m / p)


@algorithm("reduce_scatter", cost=_one_share_a_step)
def ring(plan: Builder) -> None:
    """Each share goes once round the ring, gathering contributions, and ends at its rank."""
    ring_reduce_scatter(plan)


@algorithm("reduce_scatter", cost=_one_share_a_step)
def pairwise(plan: Builder) -> None:
    """Send each rank its share directly, one partner a step."""
    rank, p = plan.ranks, plan.size
    plan.expect(p * (p - 1))
    for step in range(1, p):
        partner = (rank + step) % p
        plan.step().reduce(rank, partner, block=partner)
