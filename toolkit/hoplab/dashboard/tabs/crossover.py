"""Direct or combining: which mode of a collective is fastest on a mesh and on a fat tree."""

from typing import TYPE_CHECKING

from ipywidgets import VBox

from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab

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

            self.panel = Panel(busy=lambda: self.session.running)
            self.root.children = [self.panel.root]
