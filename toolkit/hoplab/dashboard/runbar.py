"""Run and Stop, progress, and what went wrong."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from html import escape

from ipywidgets import HTML, Button, HBox

from hoplab.dashboard.choice import usable_cores
from hoplab.dashboard.estimate import expected_seconds, roughly
from hoplab.dashboard.markup import error_note, note
from hoplab.study.point import Point
from hoplab.study.run import Run

MOST_REASONS = 4  # More would push the plot out of sight, and the table has them all.
ENDINGS = {"done": "Done.", "stopped": "Stopped. Finished points are kept.", "failed": "The run failed."}


class RunBar:
    def __init__(self, on_run: Callable[[], object], on_stop: Callable[[], None]) -> None:
        self.run_button = Button(description="Run").add_class("hl-run")
        self.stop_button = Button(description="Stop", disabled=True)
        self.run_button.on_click(lambda _button: on_run())
        self.stop_button.on_click(lambda _button: on_stop())
        self.status = HTML().add_class("hl-status")
        self.root = HBox([self.run_button, self.stop_button, self.status]).add_class("hl-runbar")

    def show_ready(self, points: Sequence[Point], engines_up: int, on_show: Iterable[str]) -> None:
        cold = any(point["api"] and point["ranks"] > engines_up for point in points)
        text = f"Showing {names}." if (names := ", ".join(on_show)) else "Ready."
        text += " Starting the engines and compiling take extra time, once." * cold
        self._show(text, f"{_points(len(points))}, {roughly(expected_seconds(points, usable_cores()))}")

    def show_error(self, error: BaseException) -> None:
        self._show("Cannot run this.", notes=[error_note(error)])

    def show_run(self, run: Run, statuses: Iterable[str], unsaved_because: str = "") -> None:
        state, progress = run.state, run.progress
        reasons = Counter(status for status in statuses if status != "ok")
        lines = [f"{_points(count)} {reason}" for reason, count in reasons.most_common(MOST_REASONS)]
        lines += ["The table has further reasons."] * (len(reasons) > MOST_REASONS)
        lines += [f"Resumed: an unfinished run of this study had {_points(run.resumed)} already."] * (
            run.resumed > 0
        )
        lines += [f"This run is not being stored: {unsaved_because}"] * bool(unsaved_because)
        notes = [error_note(run.error)] if state == "failed" and run.error else []
        notes += [note("\n".join(lines))] if lines else []
        fraction = progress.done / max(1, progress.total)
        self._show(ENDINGS.get(state, progress.message), progress.count, fraction, notes, state == "running")

    def _show(
        self,
        text: str,
        count: str = "",
        fraction: float = 0,
        notes: Iterable[str] = (),
        running: bool = False,
    ) -> None:
        self.run_button.disabled, self.stop_button.disabled = running, not running
        self.status.value = (
            f'<div class="hl-line"><span>{escape(text)}</span><span>{count}</span></div>'
            f'<div class="hl-bar"><div style="width: {fraction:.1%}"></div></div>{"".join(notes)}'
        )


def _points(count: int) -> str:
    return f"{count:,} point{'s' * (count != 1)}"
