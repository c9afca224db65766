"""A chart as a still picture, drawn by matplotlib without a browser."""

from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, NullFormatter

from hoplab.plots.chart import Chart
from hoplab.plots.quantities import Quantity

_MARKERS = {
    "circle": "o",
    "square": "s",
    "triangle": "^",
    "diamond": "d",
    "inverted_triangle": "v",
    "hex": "H",
}


def png(chart: Chart) -> bytes:
    stream = BytesIO()
    draw(chart).savefig(stream, format="png", dpi=100)
    return stream.getvalue()


def draw(chart: Chart) -> Figure:
    """A figure that pyplot does not know of, so any thread may draw it."""
    figure = Figure(figsize=(8.6, 4), layout="constrained")
    axes = figure.subplots()
    if chart.x:
        _curves(axes, chart, chart.x)
    else:
        _bars(axes, chart)
    axes.set_title(chart.title, loc="left", fontsize=11, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    if chart.notes:
        figure.supxlabel("\n".join(chart.notes), x=0.01, ha="left", fontsize=8)
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # A dollar in a user's name is a dollar.
    return figure


def _curves(axes: Axes, chart: Chart, x: Quantity) -> None:
    axes.set_xscale("log", base=x.base)
    axes.set_yscale("log", base=chart.y.base)
    lines = []
    for series in chart.series:
        colour, points = series.look.colour, series.points
        across = [point.x for point in points]
        low, high = [point.low for point in points], [point.high for point in points]
        axes.fill_between(across, low, high, color=colour, alpha=0.14, linewidth=0)
        axes.vlines(across, low, high, color=colour, alpha=0.6, linewidth=1)
        lines += axes.plot(
            across,
            [point.y for point in points],
            color=colour,
            dashes=[length / 2 for length in series.stroke.dash],
            marker=_MARKERS[series.look.marker],
            markersize=5,
            markerfacecolor=colour if series.stroke.filled else "white",
        )
        crowded = [point for point in points if point.oversubscribed]
        axes.plot([p.x for p in crowded], [p.y for p in crowded], "x", color=colour, markersize=10)
    _label(axes.xaxis, x)
    _label(axes.yaxis, chart.y)
    if lines:
        labels = [series.label for series in chart.series]
        axes.legend(
            lines,
            labels,
            title=chart.legend_title,
            handlelength=3,
            alignment="left",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize=9,
        )


def _bars(axes: Axes, chart: Chart) -> None:
    for place, series in enumerate(chart.series):
        colour, hatch = series.look.colour, series.stroke.hatch
        for point in series.points:
            axes.barh(place, point.y, 0.62, color="white" if hatch else colour, edgecolor=colour, hatch=hatch)
            axes.hlines(place, point.low, point.high, color="#444444")
            axes.text(point.high, place, f"  {point.caption}", va="center", fontsize=9)
    axes.set_yticks(range(len(chart.series)), [series.label for series in chart.series])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    _label(axes.xaxis, chart.y)


def _label(axis: Axis, quantity: Quantity) -> None:
    formatter = FuncFormatter(lambda value, _: quantity.format(value) if value else "0")
    low, high = axis.get_view_interval()
    axis.set_label_text(quantity.label)
    axis.set_major_formatter(formatter)
    # Less than a decade may hold no major tick at all.
    axis.set_minor_formatter(formatter if high < 10 * low else NullFormatter())
    axis.grid(alpha=0.25)
