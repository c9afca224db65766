"""Reductions: the root gets the combination of all ranks' vectors."""

from hoplab.algorithms.patterns import binomial_reduce, lg
from hoplab.algorithms.registry import Cost, algorithm
from hoplab.schedule.builder import Builder


@algorithm("reduce", cost=lambda p, m: Cost(rounds=lg(p), bytes=lg(p) * m, reduced=lg(p) * m))
def binomial(plan: Builder) -> None:
    """Combine up a binomial tree, which halves the ranks at work in each step."""
    binomial_reduce(plan)


@algorithm("reduce", cost=lambda p, m: Cost(rounds=p - 1, bytes=(p - 1) * m, reduced=(p - 1) * m))
def linear(plan: Builder) -> None:
    """The root combines every rank's vector itself, in rank order."""
    plan.step().reduce(plan.ranks, plan.root, where=plan.ranks != plan.root)
