"""Patterns that several collectives share."""

from collections.abc import Iterator

import numpy as np

from hoplab.schedule.builder import Builder


def lg(p: int) -> int:
    """⌈log₂ p⌉."""
    return (p - 1).bit_length()


def doublings(p: int) -> list[int]:
    """1, 2, 4, … below `p`."""
    return [1 << power for power in range(lg(p))]


def binomial_levels(plan: Builder) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The levels of a binomial tree from the root down: parents, children, and each child's subtree size.

    A subtree's ranks follow its top one by one, so their blocks are one run.
    """
    for distance in reversed(doublings(plan.size)):
        child = np.arange(distance, plan.size, 2 * distance)
        yield plan.from_root(child - distance), plan.from_root(child), np.minimum(distance, plan.size - child)


def binomial_bcast(plan: Builder) -> None:
    for parent, child, _ in binomial_levels(plan):
        plan.step().send(parent, child)


def binomial_reduce(plan: Builder) -> None:
    for parent, child, _ in reversed(list(binomial_levels(plan))):
        plan.step().reduce(child, parent)


def binomial_scatter(plan: Builder) -> None:
    """From the root, deliver block `r` to rank `r`."""
    for parent, child, subtree in binomial_levels(plan):
        plan.step().send(parent, child, block=child, count=subtree)


def ring_allgather(plan: Builder) -> None:
    """From block `r` on rank `r`, deliver every block to every rank."""
    rank, p = plan.ranks, plan.size
    plan.expect(p * (p - 1))
    for step in range(p - 1):
        plan.step().send(rank, (rank + 1) % p, block=(rank - step) % p)


def ring_reduce_scatter(plan: Builder) -> None:
    """Leave the whole reduction of block `r` on rank `r`."""
    rank, p = plan.ranks, plan.size
    plan.expect(p * (p - 1))
    for step in range(p - 1):
        plan.step().reduce(rank, (rank + 1) % p, block=(rank - step - 1) % p)


def everyone_else(plan: Builder) -> tuple[np.ndarray, np.ndarray]:
    """Every (source, target), ordered so that no two ranks start on the same target."""
    plan.expect(plan.size * (plan.size - 1))
    return plan.ranks, (plan.ranks + plan.ranks[1:, None]) % plan.size
