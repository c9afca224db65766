"""Allreduces: every rank gets the combination of all ranks' vectors."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hoplab.algorithms.patterns import (
    binomial_bcast,
    binomial_reduce,
    doublings,
    lg,
    ring_allgather,
    ring_reduce_scatter,
)
from hoplab.algorithms.registry import Cost, algorithm
from hoplab.schedule.builder import Builder


def _power_of_two_within(p: int) -> int:
    return 1 << (p.bit_length() - 1)


@contextmanager
def _folded(plan: Builder) -> Iterator[np.ndarray]:
    """A power of two of ranks. Each of the rest gives a neighbour its vector, and gets the result back."""
    resting = 2 * np.arange(plan.size - _power_of_two_within(plan.size))
    if len(resting):
        plan.step().reduce(resting, resting + 1)
    yield np.delete(plan.ranks, resting)
    if len(resting):
        plan.step().send(resting + 1, resting)


def _with_folding(p: int, m: int, rounds: float, sent: float, reduced: float) -> Cost:
    folds = p != _power_of_two_within(p)
    return Cost(rounds=rounds + 2 * folds, bytes=sent + 2 * folds * m, reduced=reduced + folds * m)


def _recursive_doubling_cost(p: int, m: int) -> Cost:
    steps = lg(_power_of_two_within(p))
    return _with_folding(p, m, rounds=steps, sent=steps * m, reduced=steps * m)


@algorithm("allreduce", cost=_recursive_doubling_cost)
def recursive_doubling(plan: Builder) -> None:
    """Swap and combine whole vectors with the rank 1, 2, 4, … away. The fewest rounds, for short vectors."""
    with _folded(plan) as rank:
        index = np.arange(len(rank))
        for bit in doublings(len(rank)):
            plan.step().reduce(rank, rank[index ^ bit])


def _rabenseifner_cost(p: int, m: int) -> Cost:
    q = _power_of_two_within(p)
    return _with_folding(p, m, rounds=2 * lg(q), sent=2 * (q - 1) * m / q, reduced=(q - 1) * m / q)


@algorithm("allreduce", cost=_rabenseifner_cost)
def rabenseifner(plan: Builder) -> None:
    """Reduce-scatter by recursive halving, then allgather by recursive doubling. For long vectors."""
    q = _power_of_two_within(plan.size)
    plan.split(q)
    with _folded(plan) as rank:
        index = np.arange(q)
        # Near partners swap the long halves, so a rank's share is its index with the bits reversed.
        halvings = [(bit, q // (2 * bit)) for bit in doublings(q)]
        share = sum(np.where(index & bit, half, 0) for bit, half in halvings) + np.zeros_like(index)
        for bit, half in halvings:
            plan.step().reduce(rank, rank[index ^ bit], block=share[index ^ bit] & -half, count=half)
        for bit, half in reversed(halvings):
            plan.step().send(rank, rank[index ^ bit], block=share & -half, count=half)


@algorithm(
    "allreduce", cost=lambda p, m: Cost(2 * (p - 1), bytes=2 * (p - 1) * m / p, reduced=(p - 1) * m / p)
)
def ring(plan: Builder) -> None:
    """Reduce-scatter round a ring, then allgather round it. Bandwidth-optimal for any p."""
    plan.split(plan.size)
    ring_reduce_scatter(plan)
    ring_allgather(plan)


@algorithm("allreduce", cost=lambda p, m: Cost(rounds=2 * lg(p), bytes=2 * lg(p) * m, reduced=lg(p) * m))
def reduce_bcast(plan: Builder) -> None:
    """Reduce up a binomial tree and broadcast down it. The fewest messages."""
    binomial_reduce(plan)
    binomial_bcast(plan)
