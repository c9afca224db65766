"""A row of small buttons, of which some are chosen."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from ipywidgets import HTML, HBox, Widget

from hoplab.plots.patience import module


@dataclass(frozen=True)
class Option:
    value: Any
    label: str
    hint: str = ""  # What it is, or why it is not on offer.
    valid: bool = True


class Chips(anywidget.AnyWidget):
    """Reports clicks and shows what it is told to, so the choice lives in one place: with its owner."""

    _esm = module(Path(__file__).with_suffix(".js"))

    name: traitlets.Unicode = traitlets.Unicode().tag(sync=True)
    chips: traitlets.List = traitlets.List().tag(sync=True)

    def __init__(self, name: str, on_click: Callable[[Any], object], style: str = "hl-pills") -> None:
        super().__init__(name=name, _dom_classes=(style,))
        self._options: dict[str, Option] = {}
        self._on_click = on_click
        self.on_msg(lambda _widget, label, _buffers: self.click(label))

    def offer(self, options: Iterable[Option], chosen: Collection[Any] = ()) -> None:
        self._options = {option.label: option for option in options}
        self.chips = [
            {"label": one.label, "hint": one.hint, "valid": one.valid, "chosen": one.value in chosen}
            for one in self._options.values()
        ]

    def click(self, label: str) -> None:
        # The click may have crossed a change of offer on its way here.
        if (option := self._options.get(label)) and option.valid:
            self._on_click(option.value)


def labelled(label: str, *controls: Widget) -> HBox:
    return HBox([HTML(label).add_class("hl-label"), *controls]).add_class("hl-field")
