"""The topology dashboard, which starts from the latest run's simulated points."""

from typing import TYPE_CHECKING

from ipywidgets import VBox

from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab

if TYPE_CHECKING:
    from hoplab.dashboard.topology.panel import TopologyPanel


class Topologies(Tab):
    title = "Topologies"
    order = 30

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.root = VBox()
        self.panel: TopologyPanel | None = None
        self._followed: object = None

    def update(self) -> None:
        if self.panel is None:
            from hoplab.dashboard.topology.panel import TopologyPanel

            self.panel = TopologyPanel()
            self.root.children = [self.panel.root]
        if self.session.running:
            self.panel.pause()  # Its simulations would take a core from the run.
        elif self._followed != (self.session.run,):
            self._followed = (self.session.run,)
            self.panel.follow(self.session.table)
