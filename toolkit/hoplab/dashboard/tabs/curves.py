"""Time or bandwidth against size or ranks."""

from functools import partial

from ipywidgets import HTML, HBox, VBox

from hoplab.dashboard.chips import Chips, Option
from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab
from hoplab.plots.bridge import Bridge
from hoplab.plots.chart import Chart
from hoplab.plots.drawing import Drawing
from hoplab.plots.quantities import BANDWIDTH, RANKS, SIZE, TIME, Quantity


class Curves(Tab):
    title = "Curves"
    order = 10

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.bridge = Bridge()
        self.drawing: Drawing | None = None
        self.y_chips = Chips("Quantity", partial(self._choose, "y"), style="hl-segments")
        self.x_chips = Chips("Against", partial(self._choose, "x"), style="hl-segments")
        self._wanted = {"x": SIZE, "y": TIME}
        self._hidden: set[str] = set()  # By label, to outlast the figure in which they were clicked.
        self._empty = HTML().add_class("hl-empty")
        switches = HBox([self.y_chips, self.x_chips]).add_class("hl-switches")
        self.root = VBox([switches, self._empty, self.bridge])

    def update(self) -> None:
        with self.bridge.batch():
            chart = self.still()
            if not chart.series:
                if self.drawing:
                    self.bridge.show(None)
                self.drawing = None
                self._hidden.clear()
            elif not (self.drawing and self.drawing.grow(chart)):
                self._redraw(chart)
            self._empty.value = "" if chart.series else self._why_empty()
            xs, ys = self._axes()
            self.x_chips.offer([Option(x, f"against {x.name}") for x in xs if len(xs) > 1], [chart.x])
            self.y_chips.offer([Option(y, y.name.capitalize()) for y in ys if chart.series], [chart.y])

    def wait_drawn(self) -> None:
        self.bridge.wait_drawn()

    def still(self) -> Chart:
        xs, ys = self._axes()
        x = self._wanted["x"] if self._wanted["x"] in xs else next(iter(xs), None)
        y = self._wanted["y"] if self._wanted["y"] in ys else TIME
        return Chart.of(self.session.table, x.column if x else None, y.column)

    def _axes(self) -> tuple[list[Quantity], list[Quantity]]:
        """Taken from the study, not from the rows so far, so that they hold still while points arrive."""
        choice = self.session.choice
        if choice is None:
            return [], [TIME]
        sweeps = ((SIZE, len(choice.sizes())), (RANKS, len(choice.ranks)))
        return [x for x, steps in sweeps if steps > 1], [TIME, BANDWIDTH] if choice.sizes() else [TIME]

    def _why_empty(self) -> str:
        if self.session.choice is None:
            return "Pick a question or make your own choice above, then press <b>Run</b>."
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

    def _choose(self, axis: str, quantity: Quantity) -> None:
        self._wanted[axis] = quantity
        self.update()
