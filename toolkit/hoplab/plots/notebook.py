"""A live widget is blank in a saved notebook, so a picture goes with it, hidden while the widget lives."""

import threading
from base64 import b64encode
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from bokeh.core.serialization import Deserializer, Serializer
from bokeh.model import Model
from IPython.display import DisplayHandle, display
from ipywidgets import Widget

from hoplab.plots.bridge import Bridge
from hoplab.plots.chart import Chart
from hoplab.plots.likeness import Likeness

Picture = Chart | Likeness

SETTLE_SECONDS = 1.0  # Longer than the pause between two moves of a slider: a picture takes a core a while.
BLANK_STILL = {"text/plain": "", "text/html": '<span class="hl-still"></span>'}


class Still:
    """Displays `widget` and, in the same cell, what `pictures` returns. Any thread may renew that."""

    def __init__(self, widget: Widget, pictures: Callable[[], Sequence[Picture]]) -> None:
        self._pictures, self._handle = pictures, DisplayHandle()
        self._timer: threading.Timer | None = None
        self._renewals = 0
        display_widget(widget)
        self._handle.display(_bundle(pictures()), raw=True)

    def renew(self) -> None:
        self.hold()
        self._renewals = renewal = self._renewals + 1
        bundle = _bundle(self._pictures())
        if renewal == self._renewals:  # Or a slow picture would replace a newer one.
            self._handle.update(bundle, raw=True)

    def renew_soon(self) -> None:
        """Once the user has stopped changing things."""
        self.hold()
        self._timer = timer = threading.Timer(SETTLE_SECONDS, self.renew)
        timer.daemon = True
        timer.start()

    def hold(self) -> None:
        """Forget a renewal that is yet to come."""
        if self._timer:
            self._timer.cancel()


def display_widget(widget: Widget, text: str = "") -> None:
    """With `text` for where widgets do not show, in place of a repr that lists all its children."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    display({"application/vnd.jupyter.widget-view+json": view, "text/plain": text}, raw=True)


def display_offline(root: Model, picture: Picture) -> None:
    """Show a copy: a model belongs to one document, and the user may yet lay this one out or save it."""
    copy = Deserializer().deserialize(Serializer(deferred=False).serialize(root))
    Still(Bridge(copy), lambda: [picture])


def _bundle(pictures: Sequence[Picture]) -> dict[str, Any]:
    drawn = [one for one in pictures if not isinstance(one, Chart) or one.series]
    if not drawn:
        return BLANK_STILL
    from hoplab.plots.picture import png  # matplotlib takes half a second to import: not before it is needed.

    image, title = b64encode(png(*drawn)).decode(), drawn[0].title
    return {
        "text/plain": f"<plot: {title}>",
        "image/png": image,
        "text/html": f'<img class="hl-still" alt="{escape(title)}" src="data:image/png;base64,{image}">',
    }
