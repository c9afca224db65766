"""The unit of a run's work."""

from collections.abc import Callable
from dataclasses import dataclass

from hoplab.study.results import Outcome


@dataclass(frozen=True)
class Job:
    message: str
    estimate_s: float  # Rough: a run scales it by the pace of the jobs that it has done.
    work: Callable[[], list[Outcome]]
    engines: int = 0  # How many it runs on.
