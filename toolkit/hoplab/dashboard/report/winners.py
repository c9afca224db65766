"""Which contestant is fastest, over which sizes, and by how much."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from hoplab.plots.chart import AXES, DETAILS, Row, describe

# Rows compete only if they agree in these. A simulation never races a measurement.
ARENA = ("operation", "origin", "ranks", "network")
FOLLOWERS = ("size_bytes", "mood", "source_line")  # These name no contestant.
MOST_TIED = 4  # Names in one cell.


@dataclass(frozen=True)
class Win:
    arena: str
    sizes: str
    winner: str
    margin: str


@dataclass(frozen=True)
class _Heat:
    size: str
    leaders: tuple[str, ...]  # More than one if their intervals overlap.
    lead: float | None  # The time of the next over that of the first. None if all are level.
    one_mood: bool


def winners(rows: list[Row]) -> Iterator[Win]:
    arenas: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        if row["status"] == "ok" and row["time_us"] and row["size_bytes"] is not None:
            arenas.setdefault(tuple(describe(row, column) for column in ARENA), []).append(row)
    for arena, members in arenas.items():
        members.sort(key=lambda row: (row["size_bytes"], row["time_us"]))
        by_size = [list(alike) for _, alike in groupby(members, lambda row: row["size_bytes"])]
        columns = _telling(by_size)
        heats = filter(None, (_heat(rivals, columns) for rivals in by_size))
        for (leaders, one_mood), alike in groupby(heats, lambda heat: (heat.leaders, heat.one_mood)):
            span = list(alike)
            more = f" and {len(leaders) - MOST_TIED} more" * (len(leaders) > MOST_TIED)
            yield Win(
                " · ".join(filter(None, arena)),
                " to ".join(dict.fromkeys((span[0].size, span[-1].size))),
                "tie: " * (len(leaders) > 1) + ", ".join(leaders[:MOST_TIED]) + more,
                _margin(span) if one_mood else "uncertain: the machine's mood differed",
            )


def _name(row: Row, columns: list[str]) -> str:
    names = ("auto" if column == "algorithm" and row["auto"] else describe(row, column) for column in columns)
    return " · ".join(filter(None, names))


def _telling(by_size: list[list[Row]]) -> list[str]:
    """The columns that it takes to tell rivals apart."""

    def distinct(columns: list[str]) -> int:
        return sum(len({_name(row, columns) for row in rivals}) for rivals in by_size)

    columns: list[str] = []
    for column in (*AXES, *DETAILS):
        if column not in FOLLOWERS and distinct([*columns, column]) > distinct(columns):
            columns.append(column)
    return columns


def _heat(rivals: list[Row], columns: list[str]) -> _Heat | None:
    """`rivals` come fastest first."""
    best = {_name(row, columns): row for row in reversed(rivals)}
    if len(best) < 2:
        return None
    reach = (rivals[0]["ci_high_us"] or rivals[0]["time_us"]) * (1 + 1e-9)
    leaders = [name for name, row in best.items() if (row["ci_low_us"] or row["time_us"]) <= reach]
    behind = [row["time_us"] for name, row in best.items() if name not in leaders]
    return _Heat(
        describe(rivals[0], "size_bytes"),
        tuple(sorted(leaders)),
        min(behind) / rivals[0]["time_us"] if behind else None,
        len({row["mood"] for row in rivals} - {None}) < 2,
    )


def _margin(span: list[_Heat]) -> str:
    leads = sorted(heat.lead for heat in span if heat.lead)
    if not leads:
        return "no detectable difference"
    return "the next takes " + " to ".join(dict.fromkeys(f"{lead:.2f}×" for lead in (leads[0], leads[-1])))
