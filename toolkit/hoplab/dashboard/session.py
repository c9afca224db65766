"""What the tabs share: the Lab, the latest run, and its results."""

from functools import cache

import pandas as pd

from hoplab.dashboard.choice import Choice
from hoplab.lab import Lab
from hoplab.study.columns import as_table
from hoplab.study.results import Results
from hoplab.study.run import Run


@cache
def _shared_lab() -> Lab:
    """One for the process: running the cell again reuses the warm engines instead of starting more."""
    return Lab()


class Session:
    def __init__(self, lab: Lab | None = None) -> None:
        self.lab = lab or _shared_lab()
        self.choice: Choice | None = None  # That of the latest run; the controls may have moved on.
        self.run: Run | None = None

    @property
    def running(self) -> bool:
        return self.run is not None and self.run.state == "running"

    @property
    def results(self) -> Results | None:
        return self.run.results if self.run else None

    @property
    def table(self) -> pd.DataFrame:
        return self.run.results.table if self.run else as_table([])

    def start(self, choice: Choice) -> Run:
        self.run, self.choice = self.lab.start(choice.study()), choice
        return self.run
