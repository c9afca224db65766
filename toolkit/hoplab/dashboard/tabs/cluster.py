"""The Lab itself: every pair of its ranks, and flat against hierarchical collectives."""

from typing import TYPE_CHECKING

from ipywidgets import VBox

from hoplab.dashboard.code import Code
from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab
from hoplab.plots.notebook import Picture

if TYPE_CHECKING:
    from hoplab.dashboard.cluster.panel import Panel


class Cluster(Tab):
    title = "Cluster"
    order = 70

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.root = VBox()
        self.panel: Panel | None = None

    def update(self) -> None:
        if self.panel is None:
            from hoplab.dashboard.cluster.panel import Panel

            self.panel = Panel(self.session.lab, self.session.view_changed)
            self.root.children = [self.panel.root]

    def pictures(self) -> list[Picture]:
        return self.panel.pictures() if self.panel else []

    def code(self) -> Code | None:
        return self.panel.code() if self.panel else None
