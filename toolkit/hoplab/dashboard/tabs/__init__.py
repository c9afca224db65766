"""The workbench's tabs. Each module in this folder that defines a `Tab` adds one; nothing else lists them."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from typing import ClassVar

from ipywidgets import Widget

from hoplab.dashboard.session import Session
from hoplab.plots.chart import Chart


class Tab(ABC):
    title: ClassVar[str]
    order: ClassVar[int]  # Tabs stand from left to right by this.
    root: Widget

    def __init__(self, session: Session) -> None:
        self.session = session

    @abstractmethod
    def update(self) -> None:
        """Show the session's results. Called only for the tab in view: as it opens, and between batches."""

    def wait_drawn(self) -> None:  # noqa: B027
        """Hold the next measurement until the browser has drawn. A tab with a `Bridge` calls its own."""

    def still(self) -> Chart | None:
        """The picture for the saved notebook, if this tab has one."""
        return None


def discover() -> list[type[Tab]]:
    modules = [importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    tabs = [
        member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Tab) and member.__module__ == module.__name__
    ]
    return sorted(tabs, key=lambda tab: tab.order)
