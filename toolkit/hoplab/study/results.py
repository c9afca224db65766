"""What a study found: the table, the raw samples behind it, and the machine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from hoplab import plots
from hoplab.study.fields import FIELDS
from hoplab.study.point import Point, Row
from hoplab.study.study import Study

if TYPE_CHECKING:
    from bokeh.plotting import figure

_LEADING = (
    "operation",
    "api",
    "transport",
    "algorithm",
    "topology",
    "network",
    "ranks",
    "size_bytes",
    "origin",
)
_FOUND = ("time_us", "ci_low_us", "ci_high_us", "bandwidth_mb_s", "verified", "oversubscribed", "status")
_FURTHER = tuple(name for name in FIELDS if name not in (*_LEADING, "size"))
_DETAILS = (
    "auto",
    "overlay",
    "rounds",
    "messages",
    "bytes_sent",
    "mood",
    "crossing_ns",
    "batches",
    "disturbed",
)
COLUMNS = (*_LEADING, *_FOUND, *_FURTHER, *_DETAILS, "key")
SAMPLE_COLUMNS = ("key", "round", "calls", "time_us", "crossing_ns", "disturbed", "used")

# Any other column holds text. Int64, unlike int64, can be empty.
_TYPES = {
    **dict.fromkeys(("ranks", "size_bytes", "round", "calls"), "int64"),
    **dict.fromkeys(("root", "seed", "rounds", "messages", "bytes_sent", "batches"), "Int64"),
    **dict.fromkeys(("time_us", "ci_low_us", "ci_high_us", "bandwidth_mb_s", "crossing_ns"), "float64"),
    **dict.fromkeys(("verified", "oversubscribed", "auto", "overlay", "disturbed", "used"), "bool"),
    "ports": "object",  # A number, or "all".
}


@dataclass(frozen=True)
class Outcome:
    """A finished point."""

    point: Point
    row: Row
    samples: Sequence[Row] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    study: Study
    machine: Mapping[str, Any]
    _outcomes: Sequence[Outcome] = field(default=())

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row a point, in the study's order."""
        return as_table(outcome.row for outcome in self._outcomes)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """One row for each timed batch, those left out too. `key` ties it to the table."""
        return as_table((batch for outcome in self._outcomes for batch in outcome.samples), SAMPLE_COLUMNS)

    def plot(self, x: str | None = None, y: str = "time_us") -> "figure":
        """A Bokeh figure of `time_us` or `bandwidth_mb_s` against `size_bytes` or `ranks`."""
        return plots.plot(self.table, x=x, y=y)

    def __len__(self) -> int:
        return len(self._outcomes)

    def __repr__(self) -> str:
        return f"<Results: {len(self)} point{'s' * (len(self) != 1)} of {self.study!r}>"

    def _repr_html_(self) -> str:
        return self.table.dropna(axis="columns", how="all").to_html(max_rows=20, na_rep="", notebook=True)


def as_table(rows: Iterable[Row], columns: Sequence[str] = COLUMNS) -> pd.DataFrame:
    """Rows as a DataFrame whose columns and types are the same whatever the rows hold."""
    listed = list(rows)
    return pd.DataFrame({name: _column(name, [row.get(name) for row in listed]) for name in columns})


def _column(name: str, cells: list[Any]) -> pd.Series:
    return pd.Series(cells, dtype=_TYPES.get(name, str if int(pd.__version__.split(".")[0]) >= 3 else object))
