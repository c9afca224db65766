"""Lower bounds on the steps of a collective whose messages carry one block each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hoplab.synthesis.cuts import cuts
from hoplab.synthesis.problem import Problem
from hoplab.topology.base import named_ranks

SAMPLED_RANKS = 256  # The least connected ranks, whose distances bound a store-and-forward collective.
NAMED = 8  # Ranks listed for a cut.


@dataclass(frozen=True)
class Bound:
    steps: int
    binds: str  # "ports", "distance" or "cut".
    reason: str

    def __str__(self) -> str:
        return f"{_some(self.steps, 'step')} ({self.binds}: {self.reason})"


def strongest(bounds: list[Bound]) -> Bound:
    """The highest, and of those the first, which has the simplest reason."""
    return max(bounds, key=lambda bound: bound.steps)


def of_problem(problem: Problem, mirrored: bool = False) -> list[Bound]:
    """Every bound that applies. With `mirrored`, the reasons speak of the collective that runs backwards."""
    if problem.ranks == 1:
        return [Bound(0, "ports", "one rank has nothing to send")]
    send, receive = ("receive", "send") if mirrored else ("send", "receive")
    return [
        *_ports(problem, send, receive),
        *_distance(problem),
        _cut(problem, "enter" if mirrored else "leave"),
    ]


def of_allreduce(outward: Problem, inward: Problem) -> list[Bound]:
    """For a vector of `ranks * chunks` blocks. The bounds of its two halves do not simply add up."""
    if outward.ranks == 1:
        return of_problem(outward)
    blocks, rank = outward.blocks, int(np.minimum(outward.sends, outward.receives).argmin())
    ports = int(min(outward.sends[rank], outward.receives[rank]))
    messages, at_once = 2 * outward.deliveries, int(min(outward.sends.sum(), outward.receives.sum()))
    found = [
        Bound(_ceil(messages, at_once), "ports", f"{messages:,} messages are needed, {at_once:,} a step"),
        Bound(
            _ceil(blocks, ports),
            "ports",
            f"rank {rank} must exchange {_some(blocks, 'block')}, {ports} a step",
        ),
    ]
    for problem in (outward, inward):
        found.append(doubling(Problem("bcast", problem.fabric, True, problem.ports, rank)))
    if not outward.wormhole:
        far = int(outward.fabric.distances([rank], legs=True)[0, : outward.ranks].max())
        found.append(Bound(far, "distance", f"a rank is {_some(far, 'hop')} from rank {rank}"))
    width = int(cuts(outward.fabric, outward.root).width.min())
    return [
        *found,
        Bound(_ceil(blocks, width), "cut", f"{_some(blocks, 'block')} must cross {_some(width, 'channel')}"),
    ]


def _ports(problem: Problem, send: str, receive: str) -> Iterator[Bound]:
    each = (problem.ranks - 1) * problem.chunks
    if problem.operation == "bcast":
        yield doubling(problem)
    elif not problem.copies:
        rank = problem.root if problem.rooted else int(problem.sends.argmin())
        ports = int(problem.sends[rank])
        yield Bound(
            _ceil(each, ports), "ports", f"rank {rank} must {send} {_some(each, 'block')}, {ports} a step"
        )
    others = np.flatnonzero((np.arange(problem.ranks) != problem.root) | (not problem.rooted))
    rank = int(others[problem.receives[others].argmin()])
    wanted, ports = problem.chunks if problem.rooted else each, int(problem.receives[rank])
    yield Bound(
        _ceil(wanted, ports), "ports", f"rank {rank} must {receive} {_some(wanted, 'block')}, {ports} a step"
    )
    total, at_once = problem.deliveries, int(problem.sends.sum())
    yield Bound(
        _ceil(total, at_once), "ports", f"all ranks must {send} {_some(total, 'block')}, {at_once:,} a step"
    )


def doubling(problem: Problem) -> Bound:
    """The last chunk leaves the root once the others have, and then each holder serves all its ports."""
    first, most = int(problem.sends[problem.root]), int(problem.sends.max())
    steps, holders, sent = 0, 1, 0
    while holders < problem.ranks:
        steps, sent = steps + 1, sent + first + (holders - 1) * most
        holders = sent + 1
    # Until then fewer ranks can send, and what is left goes at most at the pace of all of them.
    rest = _ceil(max(0, problem.deliveries - sent), int(problem.sends.sum()))
    reason = f"in a step, rank {problem.root} reaches {first} more and any other rank at most {most}"
    return Bound(steps + max(_ceil(problem.chunks, first) - 1, rest), "ports", reason)


def _distance(problem: Problem) -> Iterator[Bound]:
    fabric, ranks, chunks = problem.fabric, problem.ranks, problem.chunks
    if not problem.copies:
        hops, channels = int(problem.hops[:, :ranks].sum()) * chunks, int(fabric.width.sum())
        yield Bound(
            _ceil(hops, channels), "distance", f"{_some(hops, 'hop')} must share {_some(channels, 'channel')}"
        )
    if problem.wormhole:
        return
    if problem.operation == "bcast":
        far = int(fabric.distances([problem.root], legs=True)[0, :ranks].max())
        steps = _ceil(chunks, int(problem.sends[problem.root])) - 1 + far
        yield Bound(steps, "distance", f"a rank is {_some(far, 'hop')} from rank {problem.root}")
    if not problem.copies:
        senders = (
            [problem.root] if problem.rooted else np.argsort(problem.sends, kind="stable")[:SAMPLED_RANKS]
        )
        yield _far_blocks(problem, fabric.distances(senders, legs=True), np.asarray(senders), problem.sends)
    if not problem.rooted:
        receivers = np.argsort(problem.receives, kind="stable")[:SAMPLED_RANKS]
        yield _far_blocks(
            problem, fabric.mirrored.distances(receivers, legs=True), receivers, problem.receives
        )
    if problem.operation == "alltoall":
        legs, at_once = (
            int(fabric.distances(np.arange(ranks), legs=True)[:, :ranks].sum()),
            problem.sends.sum(),
        )
        reason = f"{legs * chunks:,} hops must share {_some(at_once, 'port')}"
        yield Bound(_ceil(legs * chunks, int(at_once)), "distance", reason)


def _far_blocks(problem: Problem, legs: np.ndarray, who: np.ndarray, ports: np.ndarray) -> Bound:
    """Blocks that travel d hops or more pass a rank's ports in all steps but d - 1."""
    far = -np.sort(-legs[:, : problem.ranks], axis=1)[:, :-1]
    blocks = np.arange(1, problem.ranks) * problem.chunks
    steps = far - 1 - (-blocks // ports[who, None])
    row, column = np.unravel_index(steps.argmax(), steps.shape)
    reason = (
        f"{blocks[column]:,} of rank {who[row]}'s blocks travel {_some(int(far[row, column]), 'hop')} or more"
    )
    return Bound(int(steps[row, column]), "distance", f"{reason}, {ports[who[row]]} a step")


def _cut(problem: Problem, leave: str) -> Bound:
    found = cuts(problem.fabric, problem.root)
    inside, outside = found.ranks, problem.ranks - found.ranks
    crossing = {
        "bcast": found.holds_root * 1,
        "scatter": found.holds_root * outside,
        "allgather": inside,
        "alltoall": inside * outside,
    }[problem.operation] * problem.chunks
    best = int((crossing / found.width.clip(min=1)).argmax())
    ranks = named_ranks(found.members(best), NAMED)
    blocks, width = int(crossing[best]), int(found.width[best])
    return Bound(
        _ceil(blocks, width),
        "cut",
        f"{_some(blocks, 'block')} must {leave} {ranks} by {_some(width, 'channel')}",
    )


def _ceil(amount: int, rate: int) -> int:
    return -(-amount // max(rate, 1))


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"
