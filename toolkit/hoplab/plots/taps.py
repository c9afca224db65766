"""Clicks on a figure."""

from collections.abc import Callable
from typing import Any

from bokeh.events import DoubleTap, PressUp, Tap
from bokeh.models import Plot


def on_tap(plot: Plot, tapped: Callable[[float, float], None]) -> None:
    """Call `tapped` with the place of each click, in the units of the axes. Set it before showing."""

    def clicked(event: Any) -> None:
        tapped(event.x, event.y)

    # To Bokeh, a click that lasts 0.3 s is a press. A busy page makes any click last so long.
    # One that follows another within 0.3 s is a double tap, however far from it.
    for kind in (Tap, PressUp, DoubleTap):
        plot.on_event(kind, clicked)
