"""The topology dashboard, which starts from the latest run's simulated points."""

from typing import TYPE_CHECKING

from ipywidgets import VBox

from hoplab.dashboard.code import Code
from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab
from hoplab.plots.notebook import Picture

if TYPE_CHECKING:
    from hoplab.dashboard.topology.panel import TopologyPanel


class Topologies(Tab):
    title = "Topologies"
    order = 30

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.root = VBox()
        self.panel: TopologyPanel | None = None
        self._followed: int | None = None

    def update(self) -> None:
        if self.panel is None:
            from hoplab.dashboard.topology.panel import TopologyPanel

            self.panel = TopologyPanel(on_view=self.session.view_changed)
            self.root.children = [self.panel.root]
        if self.session.running:
            self._followed = None
            self.panel.pause()  # Its simulations would take a core from the run.
        elif self._followed != self.session.edition:
            self._followed = self.session.edition
            self.panel.follow(self.session.table)

    def pictures(self) -> list[Picture]:
        return self.panel.pictures() if self.panel else []

    def code(self) -> Code | None:
        return self.panel.code() if self.panel else None
