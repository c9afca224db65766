"""All-to-all exchanges: every rank has a block for every rank."""

from hoplab.algorithms.patterns import doublings, everyone_else, lg
from hoplab.algorithms.registry import Cost, algorithm
from hoplab.schedule.builder import Builder


@algorithm("alltoall", cost=lambda p, m: Cost(rounds=p - 1, bytes=(p - 1) * m))
def pairwise(plan: Builder) -> None:
    """One partner a step: by XOR if p is a power of two, else ever further round the ring."""
    rank, p = plan.ranks, plan.size
    plan.expect(p * (p - 1))
    for step in range(1, p):
        partner = rank ^ step if p.bit_count() == 1 else (rank + step) % p
        plan.step().send(rank, partner, block=plan.pair(rank, partner))


def _bruck_cost(p: int, m: int) -> Cost:
    """A block travels once for each bit set in its distance: (p/2) lg p blocks if p is a power of two."""
    blocks = sum(p // (2 * bit) * bit + max(0, p % (2 * bit) - bit) for bit in doublings(p))
    return Cost(rounds=lg(p), bytes=blocks * m)


@algorithm("alltoall", cost=_bruck_cost)
def bruck(plan: Builder) -> None:
    """Move every block 1, 2, 4, … ranks on, by the bits of its distance. Few rounds, for short blocks."""
    rank, p = plan.ranks, plan.size
    plan.expect(p * p // 2 * lg(p))
    for bit in doublings(p):
        distance = rank[rank & bit != 0]
        owner = rank[:, None] - distance % bit  # The lower bits are already travelled.
        plan.step().send(rank, (rank + bit) % p, block=plan.pair(owner, owner + distance))


@algorithm("alltoall", cost=lambda p, m: Cost(rounds=p - 1, bytes=(p - 1) * m))
def linear(plan: Builder) -> None:
    """Post every message at once, and leave their order to the network."""
    source, target = everyone_else(plan)
    plan.step().send(source, target, block=plan.pair(source, target))
