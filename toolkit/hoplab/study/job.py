"""The units of a run's work, and the time that they have left."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hoplab.study.results import Outcome


@dataclass(frozen=True)
class Job:
    message: str
    estimate_s: float  # Rough: `Pace` corrects it as the run goes on.
    work: Callable[[], list[Outcome]]
    engines: int = 0  # How many it runs on.


class Pace:
    """Scales the estimates of the jobs to come by how those on as many engines turned out."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._left_s: defaultdict[int, float] = defaultdict(float)
        self._times_s: dict[int, tuple[float, float]] = {}  # Estimated and spent.
        for job in jobs:
            self._left_s[job.engines] += job.estimate_s

    def seconds_left_after(self, job: Job, spent_s: float) -> float:
        self._left_s[job.engines] -= job.estimate_s
        if job.engines in self._times_s:
            estimated, spent = self._times_s[job.engines]
            self._times_s[job.engines] = estimated + job.estimate_s, spent + spent_s
        else:  # The first also starts engines or loads code, so it sets no pace.
            self._times_s[job.engines] = 0.0, 0.0
        slowness = {
            engines: spent / estimated for engines, (estimated, spent) in self._times_s.items() if estimated
        }
        return sum(max(0.0, left) * slowness.get(engines, 1.0) for engines, left in self._left_s.items())
