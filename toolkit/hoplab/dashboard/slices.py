"""Switches that narrow a table to what one plot can show."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd
from ipywidgets import VBox

from hoplab.dashboard.chips import Chips, Option, labelled
from hoplab.dashboard.code import literal
from hoplab.plots.chart import describe

MOST_VALUES = 32  # Of one switch.
UNNAMED = "not stated"
NUMBERS = ("ranks", "size_bytes")


class Slices:
    """Between `begin` and `end`, each `narrow` keeps one value of a column, and offers the others."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self.root = VBox().add_class("hl-slices")
        self.chips: dict[str, Chips] = {}
        self.shown: dict[str, Any] = {}
        self._rows: dict[str, Any] = {}
        self._wanted: dict[str, Any] = {}
        self._operations: list[str] = []

    def begin(self, table: pd.DataFrame, running: str | None) -> pd.DataFrame:
        """The rows of one operation: the one that was clicked, until another arrives."""
        self.shown = {}
        operations = list(_values(table, "operation").unique())
        if new := [name for name in operations if name not in self._operations]:
            self._wanted["operation"] = running or new[-1]
        self._operations = operations
        return self.narrow(table, "operation")

    def narrow(self, table: pd.DataFrame, column: str, rivals_at: Sequence[str] = ()) -> pd.DataFrame:
        """Rows that lack the column stay. All stay if no two would be left alike in `rivals_at`."""
        if column not in table:
            return table
        values = _values(table, column)
        choices = values.dropna().unique().tolist()
        if len(choices) < 2 or (len(choices) > MOST_VALUES and column != "operation"):
            return table
        if rivals_at and table.groupby([*rivals_at, values], dropna=False).size().max() < 2:
            return table
        choices = sorted(choices) if column in NUMBERS else choices
        usual = choices[-1 if column in NUMBERS else 0]
        self.shown[column] = value = self._wanted[column] if self._wanted.get(column) in choices else usual
        if column not in self.chips:
            name = "API" if column == "api" else column.removesuffix("_bytes").capitalize()
            self.chips[column] = Chips(f"{name} shown", partial(self._choose, column))
            self._rows[column] = labelled(name, self.chips[column])
        labels = (f"{one:,}" if column == "ranks" else describe({column: one}, column) for one in choices)
        self.chips[column].offer(map(Option, choices, labels), [value])
        return table[values.isna() | (values == value)]

    def end(self) -> None:
        self.root.children = [self._rows[column] for column in self.shown]

    def code(self) -> list[str]:
        """Leaves the same rows in `table`."""
        lines = ["table = results.table"]
        for column, value in self.shown.items():
            values = f"table.{column}" + '.str.split(":").str[0]' * (column == "topology")
            if column != "operation":
                lines.append(f"table = table[table.{column}.isna() | ({values} == {literal(value)})]")
            else:
                lines.append(
                    f"table = table[{values}{'.isna()' if value == UNNAMED else f' == {literal(value)}'}]"
                )
        return lines

    def _choose(self, column: str, value: Any) -> None:
        self._wanted[column] = value
        self._on_change()


def _values(table: pd.DataFrame, column: str) -> pd.Series:
    if column == "topology":  # mesh:4x4 and mesh:8x8 are one choice.
        return table[column].map({name: name.partition(":")[0] for name in table[column].dropna().unique()})
    return table[column].fillna(UNNAMED) if column == "operation" else table[column]
