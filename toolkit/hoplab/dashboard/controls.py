"""The widgets in which a study is chosen."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ipywidgets import HTML, Dropdown, HBox, SelectionRangeSlider, VBox, Widget

from hoplab.dashboard.chips import Chips
from hoplab.dashboard.choice import LISTS, SIZES, Choice
from hoplab.dashboard.presets import presets
from hoplab.kernels.cases import OPERATIONS
from hoplab.units import format_size

LABELS = {
    "origin": "Origin",
    "ranks": "Ranks",
    "api": "APIs",
    "topology": "Topologies",
    "network": "Networks",
    "algorithm": "Algorithms",
}


class Controls:
    """Holds `choice`, which is always valid, and calls `on_change` when the user alters it."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self.choice: Choice = presets()[0].value
        self.presets = Chips("Presets", self.choose, style="hl-presets")
        self.chips = {field: Chips(LABELS[field], partial(self._toggle, field)) for field in LISTS}
        self.operation = Dropdown(options=list(OPERATIONS))
        self.size = SelectionRangeSlider(
            options=[(format_size(size), size) for size in SIZES], continuous_update=False
        )
        self.operation.observe(partial(self._set, "operation"), "value")
        self.size.observe(partial(self._set, "size"), "value")
        self._fields = {field: _field(LABELS[field], chips) for field, chips in self.chips.items()}
        rows = [
            [_field("Operation", self.operation), _field("Sizes", self.size)],
            [self._fields["origin"]],
            [self._fields["api"]],
            [self._fields["ranks"]],
            [self._fields["topology"]],
        ]
        self._optional = {
            field: HBox([self._fields[field]]).add_class("hl-row") for field in ("network", "algorithm")
        }
        self.root = VBox([*(HBox(row).add_class("hl-row") for row in rows), *self._optional.values()])
        self.root.add_class("hl-controls")
        self._show()

    def choose(self, choice: Choice) -> None:
        self.choice = choice.settled()
        self._show()
        self._on_change()

    def _toggle(self, field: str, value: Any) -> None:
        self.choose(self.choice.toggled(field, value))

    def _set(self, field: str, change: dict[str, Any]) -> None:
        if change["new"] != getattr(self.choice, field):  # Otherwise it is the echo of `_show`.
            self.choose(replace(self.choice, **{field: change["new"]}))

    def _show(self) -> None:
        choice = self.choice
        self.presets.offer(presets(), [choice])
        for field, chips in self.chips.items():
            chips.offer(choice.options(field), getattr(choice, field))
        self.operation.value, self.operation.tooltip = choice.operation, OPERATIONS[choice.operation].summary
        self.size.value, self.size.disabled = choice.size, not choice.applies("size")
        for field, row in self._optional.items():
            row.layout.display = None if choice.applies(field) else "none"


def _field(label: str, control: Widget) -> HBox:
    return HBox([HTML(label).add_class("hl-label"), control]).add_class("hl-field")
