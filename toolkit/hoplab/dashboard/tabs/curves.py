"""Time or bandwidth against size or ranks."""

from base64 import b64encode
from functools import partial
from typing import Any

import pandas as pd
from ipywidgets import HTML, HBox, VBox

from hoplab.dashboard.chips import Chips, Option
from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab
from hoplab.plots.bridge import Bridge
from hoplab.plots.chart import Chart
from hoplab.plots.drawing import Drawing
from hoplab.plots.quantities import BANDWIDTH, RANKS, SIZE, TIME, Quantity
from hoplab.study import reference

INVITATION = "Pick a question or make your own choice above, then press <b>Run</b>."
UNNAMED = "not stated"


class Curves(Tab):
    title = "Curves"
    order = 10

    def __init__(self, session: Session, invitation: str = "") -> None:
        super().__init__(session)
        self.bridge = Bridge()
        self.drawing: Drawing | None = None
        self.y_chips = Chips("Quantity", partial(self._choose, "y"), style="hl-segments")
        self.x_chips = Chips("Against", partial(self._choose, "x"), style="hl-segments")
        self.operation_chips = Chips(
            "Operation shown", partial(self._choose, "operation"), style="hl-operations"
        )
        self._wanted: dict[str, Any] = {"x": SIZE, "y": TIME, "operation": ""}
        self._operations: list[str] = []
        self._invitation = invitation
        self._hidden: set[str] = set()  # By label, to outlast the figure in which they were clicked.
        self._empty = HTML().add_class("hl-empty")
        switches = HBox([self.y_chips, self.x_chips]).add_class("hl-switches")
        self.root = VBox([switches, self.operation_chips, self._empty, self.bridge])

    def update(self) -> None:
        with self.session.lock, self.bridge.batch():
            table, operations = self._rows()
            xs, ys = self._axes(table)
            chart = self._chart(table, xs, ys)
            if not chart.series:
                if self.drawing:
                    self.bridge.show(None)
                self.drawing = None
                self._hidden.clear()
            elif not (self.drawing and self.drawing.grow(chart)):
                self._redraw(chart)
            self._empty.value = "" if chart.series else self._why_empty()
            self.x_chips.offer([Option(x, f"against {x.name}") for x in xs if len(xs) > 1], [chart.x])
            self.y_chips.offer([Option(y, y.name.capitalize()) for y in ys if chart.series], [chart.y])
            self.operation_chips.offer([Option(name, name) for name in operations], [self._shown(operations)])

    def wait_drawn(self) -> None:
        self.bridge.wait_drawn()

    def still(self) -> Chart:
        table, _ = self._rows()
        return self._chart(table, *self._axes(table))

    def _chart(self, table: pd.DataFrame, xs: list[Quantity], ys: list[Quantity]) -> Chart:
        x = self._wanted["x"] if self._wanted["x"] in xs else next(iter(xs), None)
        y = self._wanted["y"] if self._wanted["y"] in ys else TIME
        return Chart.of(table, x.column if x else None, y.column).thinned()

    def _rows(self) -> tuple[pd.DataFrame, list[str]]:
        """Those of one operation, and the operations to choose from if overlays bring several."""
        table = self.session.table
        named = table["operation"].fillna(UNNAMED)
        if len(operations := list(named.unique())) < 2:
            return table, []
        return table[named == self._shown(operations)], operations

    def _shown(self, operations: list[str]) -> str:
        """The one that was clicked, until a newcomer arrives."""
        if new := [name for name in operations if name not in self._operations]:
            own = self.session.choice.operation if self.session.choice else None
            self._wanted["operation"] = own if self.session.running else new[-1]
        self._operations = operations
        return (
            self._wanted["operation"]
            if self._wanted["operation"] in operations
            else next(iter(operations), "")
        )

    def _axes(self, table: pd.DataFrame) -> tuple[list[Quantity], list[Quantity]]:
        """Taken from the study, not from the rows so far, so that they hold still while points arrive."""
        choice = self.session.choice
        if choice is None or self.session.overlays:
            steps, sized = [table[x.column].nunique() for x in (SIZE, RANKS)], bool(table[SIZE.column].any())
        else:
            steps, sized = [len(choice.sizes()), len(choice.ranks)], bool(choice.sizes())
        xs = [x for x, count in zip((SIZE, RANKS), steps, strict=True) if count > 1]
        return xs, [TIME, BANDWIDTH] if sized else [TIME]

    def _why_empty(self) -> str:
        if self.session.choice is None and not self.session.overlays:
            return self._invitation or INVITATION + _preview()
        return "Points appear here as they arrive." if self.session.running else "There is no point to draw."

    def _redraw(self, chart: Chart) -> None:
        self.drawing = Drawing(chart)
        for label, renderers in self.drawing.renderers.items():
            for renderer in renderers:
                renderer.visible = label not in self._hidden
            renderers[0].on_change("visible", partial(self._remember, label))
        self.bridge.show(self.drawing.root)

    def _remember(self, label: str, attr: str, old: bool, new: bool) -> None:
        (self._hidden.discard if new else self._hidden.add)(label)
        if self.drawing:
            for renderer in self.drawing.renderers[label][1:]:
                renderer.visible = new

    def _choose(self, what: str, value: object) -> None:
        self._wanted[what] = value
        self.update()


def _preview() -> str:
    """A picture made beforehand, so that the first look costs no time."""
    if not (picture := reference.preview()).is_file():
        return ""
    source = f"data:image/svg+xml;base64,{b64encode(picture.read_bytes()).decode()}"
    return (
        f'<img class="hl-preview" alt="Reference results" src="{source}">'
        "Above: reference results from another machine. <b>Runs and files</b> opens them."
    )
