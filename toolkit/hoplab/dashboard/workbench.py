"""`hl.workbench()`: the controls, a run and the tabs, wired together."""

import time
from pathlib import Path
from typing import Any

import anywidget
from ipywidgets import HTML, HBox, VBox

from hoplab.dashboard.chips import Chips, Option
from hoplab.dashboard.controls import Controls
from hoplab.dashboard.runbar import RunBar
from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab, discover
from hoplab.errors import HoplabError, UsageError
from hoplab.lab import Lab
from hoplab.plots.chart import Chart
from hoplab.plots.notebook import Still
from hoplab.study.results import Results
from hoplab.study.run import Run
from hoplab.study.study import Study

REDRAW_SECONDS = 0.15  # Often enough to look live. Simulated points can come a hundred times as fast.


def workbench(lab: Lab | None = None) -> "Workbench":
    """Widgets to choose a study and watch it run. Engines start at the first measurement, and stay warm."""
    if not isinstance(lab, Lab | None):
        raise UsageError(f"{lab!r} is not a Lab. Give one such as hl.Lab(ranks=4), or nothing.")
    return Workbench(lab)


class _Style(anywidget.AnyWidget):
    _esm = "export default {};"
    _css = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")


class Workbench:
    """Shows itself as a cell's value. Other cells read `results` and `study`."""

    def __init__(self, lab: Lab | None = None) -> None:
        self._session = Session(lab)
        self._lock = self._session.lock
        self._stills: list[Still] = []
        self._statuses: list[str] = []
        self._stale = False
        self._redraw_at = 0.0
        self._controls = Controls(self._show_ready)
        self._bar = RunBar(self._start_from_button, self.stop)
        self._tabs = [tab(self._session) for tab in discover()]
        self._tab_chips = Chips("Tabs", self._open, style="hl-tabs")
        self._panel = VBox([tab.root for tab in self._tabs]).add_class("hl-panel")
        name = HTML("<b>hoplab</b> <span>workbench</span>").add_class("hl-name")
        head = HBox([name, self._controls.presets]).add_class("hl-head")
        parts = [_Style(), head, self._controls.root, self._bar.root, self._tab_chips, self._panel]
        self._root = VBox(parts).add_class("hl-workbench")
        self._open(self._tabs[0])
        self._show_ready()

    @property
    def study(self) -> Study:
        """The study that the controls now describe."""
        return self._controls.choice.study()

    @property
    def results(self) -> Results:
        """The latest run's results, or those so far, with any past runs and files that are on show."""
        if (results := self._session.results) is None:
            raise UsageError("the workbench has no results yet. Press Run, or call its run().")
        return results

    def run(self) -> Results:
        """Press Run and wait for the end, as a notebook that is executed without a browser must."""
        return self._start().wait()

    def stop(self) -> None:
        if self._session.run:
            self._session.run.stop()

    def _ipython_display_(self) -> None:
        with self._lock:
            self._stills.append(Still(self._root, self._picture()))

    def _picture(self) -> Chart | None:
        return next(filter(None, (tab.still() for tab in (self._tab, *self._tabs))), None)

    def _open(self, tab: Tab) -> None:
        with self._lock:
            self._tab = tab
            for other in self._tabs:
                other.root.layout.display = None if other is tab else "none"
            self._tab_chips.offer([Option(one, one.title) for one in self._tabs], [tab])
            tab.update()

    def _show_ready(self) -> None:
        with self._lock:
            if self._session.running:
                return
            try:
                self._bar.show_ready(len(self.study.points()))
            except HoplabError as error:
                self._bar.show_error(error)

    def _start_from_button(self) -> None:
        try:
            self._start()
        except HoplabError as error:
            self._bar.show_error(error)

    def _start(self) -> Run:
        with self._lock:
            if self._session.running and self._session.run:
                return self._session.run  # A double click.
            run = self._session.start(self._controls.choice)
            self._statuses, self._redraw_at = [], 0.0
            self._bar.show_run(run, [])
            self._tab.update()
        run.watch(self._on_batch)
        return run

    def _on_batch(self, run: Run, rows: list[dict[str, Any]]) -> None:
        with self._lock:
            if run is not self._session.run:
                return
            self._statuses += [row["status"] for row in rows]
            self._stale |= bool(rows)
            ended, started = run.state != "running", time.monotonic()
            measuring = any(row["origin"] == "measured" for row in rows)
            if rows and not (ended or measuring) and started < self._redraw_at:
                return
            if self._stale or ended:
                self._tab.update()
                # However long a redraw takes, the run gets at least as long again.
                cost = time.monotonic() - started
                self._stale, self._redraw_at = False, time.monotonic() + max(REDRAW_SECONDS, cost)
            self._bar.show_run(
                run, self._statuses, journal.problem if (journal := self._session.journal) else ""
            )
            if ended:
                for still in self._stills:
                    still.update(self._picture())
        if not ended and "measured" in run.study["origin"]:
            self._tab.wait_drawn()
