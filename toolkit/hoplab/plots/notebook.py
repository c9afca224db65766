"""A live widget is blank in a saved notebook, so a picture goes with it, hidden while the widget lives."""

from base64 import b64encode
from html import escape
from typing import Any

from bokeh.core.serialization import Deserializer, Serializer
from bokeh.model import Model
from IPython.display import DisplayHandle, display
from ipywidgets import Widget

from hoplab.plots.bridge import Bridge
from hoplab.plots.chart import Chart


class Still:
    """Displays `widget` and, in the same cell, a picture that can be replaced later from any thread."""

    def __init__(self, widget: Widget, chart: Chart | None) -> None:
        self._handle = DisplayHandle()
        view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
        display({"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}, raw=True)
        self._handle.display(_bundle(chart), raw=True)

    def update(self, chart: Chart | None) -> None:
        self._handle.update(_bundle(chart), raw=True)


def display_offline(root: Model, chart: Chart) -> None:
    """Show a copy: a model belongs to one document, and the user may yet lay this one out or save it."""
    copy = Deserializer().deserialize(Serializer(deferred=False).serialize(root))
    Still(Bridge(copy), chart)


def _bundle(chart: Chart | None) -> dict[str, Any]:
    if chart is None or not chart.series:
        return {"text/plain": "", "text/html": '<span class="hl-still"></span>'}
    from hoplab.plots.picture import png  # matplotlib takes half a second to import: not before it is needed.

    image = b64encode(png(chart)).decode()
    source = f"data:image/png;base64,{image}"
    return {
        "text/plain": f"<plot: {chart.title}>",
        "image/png": image,
        "text/html": f'<img class="hl-still" alt="{escape(chart.title)}" src="{source}">',
    }
