"""The API dashboard, for the latest run."""

from typing import TYPE_CHECKING

from ipywidgets import VBox

from hoplab.dashboard.code import Code
from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab
from hoplab.plots.notebook import Picture

if TYPE_CHECKING:
    from hoplab.dashboard.apis.panel import ApiPanel


class Apis(Tab):
    title = "APIs"
    order = 20
    follows_study = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.root = VBox()
        self.panel: ApiPanel | None = None

    def update(self) -> None:
        if self.panel is None:
            from hoplab.dashboard.apis.panel import ApiPanel

            self.panel = ApiPanel()
            self.root.children = [self.panel.root]
        self.panel.update(self.session.table)

    def wait_drawn(self) -> None:
        if self.panel:
            self.panel.wait_drawn()

    def pictures(self) -> list[Picture]:
        return self.panel.pictures() if self.panel else []

    def code(self) -> Code:
        return self.session.code().then("hl.compare_apis(results)")
