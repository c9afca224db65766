"""What the tabs share: the Lab, the latest run, and the results on show."""

import threading
from contextlib import suppress
from functools import cache

import pandas as pd

from hoplab.dashboard.choice import Choice
from hoplab.lab import Lab
from hoplab.study.columns import as_table
from hoplab.study.journal import Journal
from hoplab.study.merging import merge
from hoplab.study.results import Results
from hoplab.study.run import Run
from hoplab.study.store import default_path

THIS_RUN = "this run"


@cache
def _shared_lab() -> Lab:
    """One for the process: running the cell again reuses the warm engines instead of starting more."""
    return Lab()


class Session:
    def __init__(self, lab: Lab | None = None) -> None:
        self.lab = lab or _shared_lab()
        self.lock = threading.RLock()  # Clicks and the run's batches arrive on different threads.
        self.choice: Choice | None = None  # That of the latest run; the controls may have moved on.
        self.run: Run | None = None
        self.journal: Journal | None = None
        self.overlays: dict[str, Results] = {}  # Past runs and files, by their names in the legend.
        self._opened = ""  # The overlay that stands in for a run, until the next one starts.

    @property
    def running(self) -> bool:
        return self.run is not None and self.run.state == "running"

    @property
    def results(self) -> Results | None:
        """All that is on show. With more than one part, the column `source` names them."""
        parts = ({THIS_RUN: self.run.results} if self.run else {}) | self.overlays
        return merge(list(parts.values()), list(parts)) if parts else None

    @property
    def table(self) -> pd.DataFrame:
        return as_table([]) if (results := self.results) is None else results.table

    def start(self, choice: Choice) -> Run:
        study, path = choice.study(), default_path()
        with suppress(OSError):  # The journal then says that it cannot open the file.
            path.parent.mkdir(parents=True, exist_ok=True)
        self.journal = Journal(path, unasked=True)
        self.run, self.choice = self.lab.start(study, save=self.journal), choice
        self.remove(self._opened)
        return self.run

    def open(self, name: str, results: Results) -> None:
        """In place of whatever is on show."""
        self.run = self.choice = self.journal = None
        self.overlays, self._opened = {name: results}, name

    def overlay(self, name: str, results: Results) -> None:
        self.overlays = self.overlays | {
            name: results
        }  # A new dict: the run's thread may be reading the old.

    def remove(self, name: str) -> None:
        self.overlays = {other: results for other, results in self.overlays.items() if other != name}
        self._opened = "" if name == self._opened else self._opened
