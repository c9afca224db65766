"""Direct or combining: which mode of a collective is fastest on a mesh and on a fat tree."""

from typing import TYPE_CHECKING

from ipywidgets import VBox

from hoplab.dashboard.code import Code
from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab
from hoplab.plots.notebook import Picture

if TYPE_CHECKING:
    from hoplab.dashboard.crossover.panel import Panel


class Crossover(Tab):
    title = "Direct or combining"
    order = 60

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.root = VBox()
        self.panel: Panel | None = None

    def update(self) -> None:
        if self.panel is None:
            from hoplab.dashboard.crossover.panel import Panel  # Only now: it begins to build schedules.

            self.panel = Panel(lambda: self.session.running, self.session.view_changed)
            self.root.children = [self.panel.root]

    def pictures(self) -> list[Picture]:
        return self.panel.pictures() if self.panel else []

    def code(self) -> Code | None:
        return self.panel.code() if self.panel else None
