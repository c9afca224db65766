"""Lab 2: statistics, tried on made-up machines whose true speed is known."""

from functools import partial
from typing import Any

import numpy as np

from hoplab.course.exercise import exercise, number, require
from hoplab.lab import Lab

MOST_CALLS = 100


@exercise(
    "Find the end of the warm-up",
    "The second half of the series is warm. Its median tells what a warm sample looks like.",
    "Look for the first sample that is at most 20% above that median. Slow ones after it are noise.",
)
def cold_samples(answer: Any, lab: Lab) -> str:
    for cold, warm_us in ((3, 50.0), (0, 2.0), (25, 0.4), (1, 900.0), (60, 7.0)):
        random = np.random.default_rng(cold)
        times = warm_us * random.uniform(0.95, 1.05, 200)
        times[:cold] *= np.geomspace(40, 1.5, cold)
        times[[cold + 7, 130, 170]] *= 90
        found = number(answer(times), "cold_samples")
        require(
            found == cold, f"A series has {cold} cold samples and three later spikes. You count {found:g}."
        )
    return "You told the warm-up from the spikes in all 5 series."


@exercise(
    "An interval for the median",
    "rng.choice(times, (1000, len(times))) draws 1,000 resamples with replacement, one in each row.",
    "Take the median of each row. The interval runs from the 2.5th to the 97.5th percentile of those.",
)
def median_interval(answer: Any, lab: Lab) -> str:
    trials, true, covered = 100, 11.0, []
    for count in (25, 100):
        intervals = []
        for times in 10 + np.random.default_rng(count).lognormal(0, 1, (trials, count)):
            found = answer(times)
            require(np.shape(found) == (2,), f"median_interval gives {found!r}, not the pair (low, high).")
            intervals.append([number(end, "median_interval") for end in found])
        low, high = np.transpose(intervals)
        covered.append(int(np.sum((low <= true) & (true <= high))))
        require(
            covered[-1] >= 85,
            f"With {count} samples, your interval holds the true median in {covered[-1]} of {trials} "
            "experiments. It should in about 95.",
        )
        needed = 2 * 1.96 * np.sqrt(np.pi / 2 / count)  # By the density of that distribution at its median.
        width = np.median(high - low)
        require(
            0.6 * needed < width < 1.5 * needed,
            f"With {count} samples, your interval is typically {width:.2f} wide, where {needed:.2f} is "
            "right. It should tell how uncertain the median is, not how the samples spread.",
        )
    return f"Your interval held the true median in {sum(covered)} of {2 * trials} experiments."


class _MoodyMachine:
    """Runs two programs. Each starts cold, some calls are disturbed, and its speed keeps changing."""

    def __init__(self, seed: int, ratio: float) -> None:
        self._random, self._times = np.random.default_rng(seed), (10 * ratio, 10.0)
        self._calls, self._pace = [0, 0], 1.0

    def run(self, program: int) -> float:
        self._calls[program] += 1
        require(sum(self._calls) <= MOST_CALLS, f"You made more than {MOST_CALLS} measurements.")
        if sum(self._calls) % 9 == 0:
            self._pace = self._random.uniform(1, 6)
        cold = (30, 4)[program] if self._calls[program] == 1 else 1
        spike = 50 if sum(self._calls) % 23 == 0 else 1
        return self._times[program] * self._pace * cold * spike * self._random.uniform(0.99, 1.01)


@exercise(
    "A fair race",
    "Two measurements that follow each other at once nearly always meet the machine in the same mood.",
    "Measure a and b in pairs, take the ratio within each pair, and then a summary that ignores outliers.",
)
def slowdown(answer: Any, lab: Lab) -> str:
    ratios = (1.0, 1.1, 0.9, 2.0, 0.5, 1.05, 1.3, 0.75)
    for seed, ratio in enumerate(ratios):
        machine = _MoodyMachine(seed, ratio)
        found = number(answer(partial(machine.run, 0), partial(machine.run, 1)), "slowdown")
        require(
            abs(found / ratio - 1) < 0.02, f"a truly takes {ratio} times as long as b. You find {found:.2f}."
        )
    return f"You were within 2% in all {len(ratios)} races, while the machine's speed varied severalfold."
