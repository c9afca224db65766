"""Barriers: no rank leaves until all have arrived."""

from hoplab.algorithms.patterns import binomial_bcast, binomial_levels, doublings, lg
from hoplab.algorithms.registry import Cost, algorithm
from hoplab.schedule.builder import Builder


@algorithm("barrier", cost=lambda p, m: Cost(rounds=lg(p)))
def dissemination(plan: Builder) -> None:
    """Signal the rank 1, 2, 4, … ahead. The fewest rounds, at p messages each."""
    for distance in doublings(plan.size):
        plan.step().send(plan.ranks, (plan.ranks + distance) % plan.size)


@algorithm("barrier", cost=lambda p, m: Cost(rounds=2 * lg(p)))
def tree(plan: Builder) -> None:
    """Report up a binomial tree, then release down it. Twice the rounds, but only 2(p − 1) messages."""
    for parent, child, _ in reversed(list(binomial_levels(plan))):
        plan.step().send(child, parent)
    binomial_bcast(plan)


@algorithm("barrier", cost=lambda p, m: Cost(rounds=2 * (p - 1)))
def linear(plan: Builder) -> None:
    """All report to one rank, which then releases each of them."""
    plan.step().send(plan.ranks, plan.root)
    plan.step().send(plan.root, plan.ranks)
