"""Lab 12: from a fitted network to a decision table. The curves are made up, so any student's log will do."""

from itertools import pairwise, product
from typing import Any

import numpy as np

from hoplab.course.answers import whole_numbers
from hoplab.course.exercise import exercise, number, require
from hoplab.lab import Lab

LINES = [(0, 1.0, 0.5), (4096, 4.0, 0.125), (262144, 20.0, 0.25)]
TIMES = [[1.0, 4.0, 2.0], [3.0, 5.0, 2.0], [40.0, 20.0, 25.0], [900.0, 500.0, 400.0]]


def _message_us(size: float) -> float:
    return [alpha + size * beta / 1000 for start, alpha, beta in LINES if start <= size][-1]


def _changes(choices: list[int]) -> int:
    return sum(one != other for one, other in pairwise(choices))


def _fewest_changes(good: np.ndarray) -> int:
    changes = np.zeros(good.shape[1])  # So far, if the latest choice is this algorithm.
    for allowed in good:
        changes = np.where(allowed, np.minimum(changes, changes.min() + 1), np.inf)
    return int(changes.min())


@exercise(
    "Use a fitted network",
    "Take the last line whose from_bytes is not above the size.",
    "α + size · β uses the whole size, not the part above from_bytes. There are 1,000 ns in a µs.",
)
def message_us(answer: Any, lab: Lab) -> str:
    for size in (1000, 0, 4095, 4096, 100_000, 262_144, 10**7):
        call, expected = f"message_us({LINES}, {size})", _message_us(size)
        found = number(answer(list(LINES), size), call)
        require(np.isclose(found, expected), f"{call} gives {found:g}, but it takes {expected:g} µs.")
    return "Right in each regime, and at their borders."


@exercise(
    "Predict a collective",
    "Each round costs one message of that round's size. The sizes may fall in different regimes.",
    "Add message_us(lines, size / 2**k) for k from 1 to log₂ p, and double the sum.",
)
def rabenseifner_us(answer: Any, lab: Lab) -> str:
    for ranks, size in ((2, 1024), (8, 1024), (8, 16384), (64, 1 << 20), (1024, 1 << 24)):
        call, pieces = (
            f"rabenseifner_us({LINES}, {ranks}, {size})",
            [size >> k for k in range(1, ranks.bit_length())],
        )
        found, expected = number(answer(list(LINES), ranks, size), call), 2 * sum(map(_message_us, pieces))
        require(
            np.isclose(found, expected),
            f"{call} gives {found:g}, but its {2 * len(pieces)} rounds take {expected:g} µs.",
        )
    return "Right on 2 to 1,024 ranks, also where the messages cross regimes."


@exercise(
    "The price of a wrong choice",
    "At each size, divide the chosen algorithm's time by the smallest time in that row.",
    "Take the largest of these ratios, not their mean, and subtract 1.",
)
def regret(answer: Any, lab: Lab) -> str:
    for choices, worst in (([0, 0, 0, 0], 1.25), ([2, 2, 2, 2], 1), ([0, 2, 1, 2], 0), ([0, 0, 2, 1], 0.5)):
        call = f"regret({TIMES}, {choices})"
        found = number(answer(np.array(TIMES), choices), call)
        require(np.isclose(found, worst), f"{call} gives {found:g}, but at worst it is {worst:.0%} slower.")
    return "Right for good and bad tables."


@exercise(
    "Do not tune to the noise",
    "Mark, for each size, the algorithms that are within the tolerance of its best.",
    "From the first size, take the algorithm that stays marked the longest. Where it ends, do so again.",
)
def steady_choices(answer: Any, lab: Lab) -> str:
    sizes = 2.0 ** np.arange(3, 24)[:, None]
    smooth = np.array([6, 6.2, 12, 12.3, 60]) + sizes * np.array([6, 5.8, 2, 1.95, 1.7]) / 1000
    for seed, tolerance in product(range(6), (0.1, 0.05)):
        times = smooth * np.random.default_rng(seed).uniform(0.95, 1.05, smooth.shape)
        good = times <= (1 + tolerance) * times.min(axis=1, keepdims=True)
        choices = whole_numbers(answer(times, tolerance), "steady_choices")
        case = f"For {len(times)} sizes and a tolerance of {tolerance}, you choose {choices}"
        require(
            len(choices) == len(times) and set(choices) <= set(range(times.shape[1])),
            f"{case}. Give one of the algorithms 0 to {times.shape[1] - 1} for each size.",
        )
        for place, choice in enumerate(choices):
            loss = times[place, choice] / times[place].min() - 1
            require(
                good[place, choice],
                f"{case}. At size number {place}, that is {loss:.1%} slower than the best.",
            )
        changes, fewest = _changes(choices), _fewest_changes(good)
        require(changes == fewest, f"{case}. That has {changes} changes, and it can be done with {fewest}.")
    return "Within the tolerance, with the fewest changes, on 12 noisy tables."
