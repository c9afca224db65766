"""The dashboard's tables, as HTML."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from hoplab.plots.chart import Series


def table(head: Sequence[str], rows: Iterable[Sequence[str]], style: str = "") -> str:
    """Cells are HTML already. The first of a row names it."""
    columns = "".join(f'<th scope="col">{cell}</th>' for cell in head)
    body = "".join(
        f'<tr><th scope="row">{name}</th>' + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"
        for name, *cells in rows
    )
    return f'<table class="{style}"><thead><tr>{columns}</tr></thead><tbody>{body}</tbody></table>'


def hinted(text: str, hint: str) -> str:
    return f'<span title="{escape(hint)}">{escape(text)}</span>'


def name_of(series: Series) -> str:
    return f'<i class="hl-swatch" style="background: {series.look.colour}"></i>{escape(series.label)}'


def key(colours: Mapping[str, str]) -> str:
    """What each colour means."""
    parts = (
        f'<span><i style="background: {colour}"></i>{escape(text)}</span>' for text, colour in colours.items()
    )
    return f'<div class="hl-legend">{"".join(parts)}</div>' if colours else ""


def remarks(*lines: str) -> str:
    return "".join(f'<p class="hl-remark">{escape(line)}</p>' for line in lines)


def nothing_yet(advice: str) -> str:
    return f'<p class="hl-advice">{escape(advice)}</p>'
