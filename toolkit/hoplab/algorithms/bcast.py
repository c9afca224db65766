"""Broadcasts: every rank gets the root's vector."""

import numpy as np

from hoplab.algorithms.patterns import binomial_bcast, binomial_scatter, lg
from hoplab.algorithms.registry import Cost, algorithm
from hoplab.schedule.builder import Builder


@algorithm("bcast", cost=lambda p, m: Cost(rounds=lg(p), bytes=lg(p) * m))
def binomial(plan: Builder) -> None:
    """Every rank that has the vector passes it on, which doubles their number. Best for short vectors."""
    binomial_bcast(plan)


@algorithm("bcast", cost=lambda p, m: Cost(rounds=p - 1, bytes=(p - 1) * m))
def linear(plan: Builder) -> None:
    """The root sends to every rank itself. On shared memory they all read it at once."""
    plan.step().send(plan.root, plan.ranks)


@algorithm(
    "bcast", cost=lambda p, m, chunks: Cost(rounds=p + chunks - 2, bytes=(p + chunks - 2) * m / chunks)
)
def pipeline(plan: Builder, chunks: int = 8) -> None:
    """Stream the vector in chunks down a chain. With many chunks, it takes hardly longer than one send."""
    plan.split(chunks)
    links = plan.size - 1
    plan.expect(plan.size * chunks)
    for step in range(links + chunks - 1):
        link = np.arange(max(0, step - chunks + 1), min(step + 1, links))
        plan.step().send(plan.from_root(link), plan.from_root(link + 1), block=step - link)


@algorithm("bcast", cost=lambda p, m: Cost(rounds=lg(p) + p - 1, bytes=2 * (p - 1) * m / p))
def scatter_allgather(plan: Builder) -> None:
    """Scatter down a binomial tree, then pass the parts round a ring (van de Geijn). For long vectors."""
    rank, p = plan.ranks, plan.size
    plan.expect(p * (p - 1))
    plan.split(p)
    binomial_scatter(plan)
    right = (rank + 1) % p
    for step in range(p - 1):
        plan.step().send(rank, right, block=(rank - step) % p, where=right != plan.root)
