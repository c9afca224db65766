"""Style sheets, as a widget that shows nothing."""

from functools import cache
from pathlib import Path

import anywidget
from ipywidgets import Box

SHARED = Path(__file__).with_name("workbench.css")


def style(*sheets: Path) -> Box:
    """The workbench's own sheet, and further ones."""
    return Box([_loader(sheet)() for sheet in (SHARED, *sheets)], layout={"display": "none"})


@cache
def _loader(sheet: Path) -> type[anywidget.AnyWidget]:
    """A page keeps one sheet for each name of a class."""
    sources = {"_esm": "export default {};", "_css": sheet.read_text(encoding="utf-8")}
    return type(f"{sheet.parent.name}_{sheet.stem}", (anywidget.AnyWidget,), sources)
