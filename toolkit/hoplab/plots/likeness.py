"""A Bokeh figure of plain glyphs, drawn again by matplotlib: Bokeh itself needs a browser for a picture."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
from bokeh.core.property.vectorization import Field, Value
from bokeh.models import BasicTicker, CustomJSTickFormatter, FixedTicker, LogScale, Range1d

from hoplab.plots.quantities import TIME

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

POINTS_A_PIXEL = 0.72
LINE_CHARACTERS = 100


@dataclass(frozen=True)
class Likeness:
    """A figure, and what the page around it says."""

    root: Any
    title: str
    key: Mapping[str, str] = field(default_factory=dict)  # What each colour means.
    notes: tuple[str, ...] = ()

    def draw(self) -> "Figure":
        from matplotlib.patches import Patch

        from hoplab.plots import picture

        lines = [fill(line, LINE_CHARACTERS) for line in self.title.splitlines()]
        figure, axes = picture.canvas(picture.SCREEN_INCHES, self.root.height / 100 + 0.2 * len(lines))
        for renderer in self.root.renderers:
            if renderer.visible:
                _draw_glyph(axes, renderer.glyph, dict(renderer.data_source.data))
        _frame(axes, self.root)
        if self.key:
            swatches = [Patch(color=colour) for colour in self.key.values()]
            axes.legend(
                swatches, self.key, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
            )
        figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize="medium")
        return picture.finish(figure, "\n".join(map(picture.without_advice, self.notes)))


def _frame(axes: "Axes", root: Any) -> None:
    axes.autoscale_view()
    axes.spines[["top", "right"]].set_visible(False)
    for name in "xy":
        drawn = getattr(axes, f"{name}axis")
        axis, span = getattr(root, f"{name}axis")[0], getattr(root, f"{name}_range")
        if isinstance(getattr(root, f"{name}_scale"), LogScale):
            axes.set(**{f"{name}scale": "log"})
            drawn.set_major_formatter("{x:g}")
        if isinstance(axis.ticker, FixedTicker):
            ticks = axis.ticker.ticks
            drawn.set_ticks(ticks, [axis.major_label_overrides.get(tick, tick) for tick in ticks])
        elif isinstance(axis.formatter, CustomJSTickFormatter) and axis.formatter.code == TIME.script:
            drawn.set_major_formatter(lambda value, _: TIME.format(value) if value else "0")
        elif type(axis.ticker) is BasicTicker and axis.ticker.min_interval == 1:
            drawn.get_major_locator().set_params(integer=True, min_n_ticks=1)
        if isinstance(span, Range1d):
            axes.set(**{f"{name}lim": (span.start, span.end)})
        drawn.set_label_text(axis.axis_label or "")
    if not root.xaxis[0].visible:
        axes.set_axis_off()
        axes.set_aspect("equal")


def _draw_glyph(axes: "Axes", glyph: Any, data: dict[str, Any]) -> None:
    from matplotlib.collections import LineCollection, PolyCollection
    from matplotlib.markers import MarkerStyle

    from hoplab.plots.picture import MARKERS

    if not len(next(iter(data.values()), ())):
        return
    get, colours = partial(_values, glyph, data), partial(_colours, glyph, data)
    kind, zorder = type(glyph).__name__, len(axes.get_children())
    if kind in ("Line", "Segment", "MultiLine"):
        if kind == "Segment":
            lines: list[Any] = [
                ((a, b), (c, d)) for a, b, c, d in zip(*map(get, ("x0", "y0", "x1", "y1")), strict=True)
            ]
        else:
            xs, ys = ([get("x")], [get("y")]) if kind == "Line" else (get("xs"), get("ys"))
            lines = [np.column_stack(line) for line in zip(xs, ys, strict=True)]
        widths = POINTS_A_PIXEL * np.array(get("line_width"))
        dash = ":" if kind == "Line" and glyph.line_dash else "-"
        axes.add_collection(
            LineCollection(lines, colors=colours("line"), linewidths=widths, linestyles=dash, zorder=zorder)
        )
    elif kind in ("Quad", "HBar"):
        if kind == "Quad":
            bottoms, tops = get("bottom"), get("top")
        else:
            bottoms, tops = (np.add(get("y"), np.multiply(half, get("height"))) for half in (-0.5, 0.5))
        sides = zip(get("left"), get("right"), bottoms, tops, strict=True)
        boxes = [((left, low), (right, low), (right, high), (left, high)) for left, right, low, high in sides]
        axes.add_collection(
            PolyCollection(boxes, fc=colours("fill"), ec=colours("line"), lw=0.5, zorder=zorder)
        )
    elif kind == "Scatter":
        x, y, sizes, markers, angles = (np.array(get(name)) for name in ("x", "y", "size", "marker", "angle"))
        angles, faces, edges = angles.round(1), colours("fill"), colours("line")
        for marker, angle in set(zip(markers, angles, strict=True)):
            alike = (markers == marker) & (angles == angle)
            style = {
                "fc": faces[alike],
                "ec": edges[alike],
                "marker": MarkerStyle(MARKERS[marker]).rotated(rad=angle),
            }
            axes.scatter(x[alike], y[alike], (POINTS_A_PIXEL * sizes[alike]) ** 2, zorder=zorder, **style)
    elif kind == "Text":
        for x, y, text, colour in zip(get("x"), get("y"), get("text"), colours("text"), strict=True):
            axes.text(x, y, text, color=colour, ha="center", va="center", fontsize=8, zorder=zorder)
    elif kind == "Image":
        (image,), (x,), (y,), (width,), (height,) = map(get, ("image", "x", "y", "dw", "dh"))
        extent = (x, x + width, y, y + height)
        axes.imshow(_mapped(image, glyph.color_mapper), extent=extent, origin="lower", aspect="auto")
    else:
        raise NotImplementedError(f"a likeness cannot draw a {kind}.")


def _values(glyph: Any, data: dict[str, Any], name: str) -> Any:
    """A property for each row, whether it names a column or is one value for all."""
    spec = getattr(glyph, name)
    if isinstance(spec, Field):
        return (
            _mapped(data[spec.field], spec.transform)
            if hasattr(spec.transform, "palette")
            else data[spec.field]
        )
    if isinstance(spec, str) and spec in data:
        return data[spec]
    return [spec.value if isinstance(spec, Value) else spec] * len(next(iter(data.values())))


def _colours(glyph: Any, data: dict[str, Any], part: str) -> np.ndarray:
    from matplotlib.colors import to_rgba_array

    colours = _values(glyph, data, f"{part}_color")
    rgba = to_rgba_array(["none" if colour is None else colour for colour in colours])
    rgba[:, 3] *= _values(glyph, data, f"{part}_alpha")
    return rgba


def _mapped(values: Any, mapper: Any) -> np.ndarray:
    from matplotlib.colors import ListedColormap

    palette = ListedColormap(list(mapper.palette)).with_extremes(under=mapper.low_color)
    return palette((np.asarray(values, float) - mapper.low) / (mapper.high - mapper.low))
