"""Plots of a results table, and the bridge that shows Bokeh in a notebook without a network."""

from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd
    from bokeh.plotting import figure


def plot(table: "pd.DataFrame", x: str | None = None, y: str = "time_us") -> "figure":
    """Time or bandwidth against size or ranks, as an ordinary Bokeh figure.

    `x` is "size_bytes" or "ranks"; left out, it is the one that varies, and with neither the plot has bars.
    `y` is "time_us" or "bandwidth_mb_s". As a cell's value the figure shows offline, and leaves a picture
    in the saved notebook.
    """
    from hoplab.plots.chart import Chart
    from hoplab.plots.drawing import Drawing
    from hoplab.plots.notebook import display_offline

    chart = Chart.of(table, x, y)
    root = Drawing(chart).root
    # On the instance, since Bokeh takes a subclass for an extension that needs JavaScript of its own.
    vars(root)["_ipython_display_"] = partial(display_offline, root, chart)
    return root


def save(
    table: "pd.DataFrame",
    path: "str | PathLike[str]",
    x: str | None = None,
    y: str = "time_us",
    width: float = 6.5,
) -> None:
    """The same plot for a paper, as .svg, .pdf or .png. `width` is in inches: 3.4 fits one of two columns."""
    from hoplab.plots import picture
    from hoplab.plots.chart import Chart

    picture.save(Chart.of(table, x, y), path, width)
