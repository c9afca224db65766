"""Markdown tables, printed row by row, and the verdict on each target."""

import math
import os
import platform
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from benchmarks.pairing import ENOUGH_ROUNDS

PARITY_TOLERANCE = 1.05  # "No slower than the peer" holds within the noise of a median.
COLUMN_WIDTH = 9


@dataclass(frozen=True)
class Target:
    """An upper limit. `value` is None when it could not be measured, and `note` then says why."""

    what: str
    limit: float
    unit: str
    value: float | None
    note: str = ""

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "not judged"
        tolerance = PARITY_TOLERANCE if (self.limit, self.unit) == (1.0, "×") else 1.0
        return "met" if self.value <= self.limit * tolerance else "MISSED"


class Report:
    def __init__(self) -> None:
        self.targets: list[Target] = []
        self._widths: list[int] = []

    def machine(self) -> None:
        cpu_info = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next((line.partition(": ")[2] for line in cpu_info if line.startswith("model name")), "")
        print(
            f"{cpu or platform.machine()}, {len(os.sched_getaffinity(0))} cores, Linux {platform.release()}, "
            f"Python {platform.python_version()}, numba {version('numba')}, hoplab {version('hoplab')}"
        )

    def table(self, title: str, *columns: str) -> None:
        self._widths = [max(COLUMN_WIDTH, len(column)) for column in columns]
        print(f"\n{title}\n")
        self.row(*columns)
        self.row(*("-" * (width - 1) + ":" for width in self._widths))

    def row(self, *cells: object) -> None:
        padded = (f"{_text(cell):>{width}}" for cell, width in zip(cells, self._widths, strict=False))
        print(f"| {' | '.join(padded)} |", flush=True)

    def target(self, what: str, limit: float, unit: str, value: float | None, note: str = "") -> None:
        self.targets.append(Target(what, limit, unit, value, note))

    def ratio(self, what: str, limit: float, ratio: float, note: str = "") -> None:
        """A target for a paired ratio, which is NaN if too few rounds were quiet."""
        if math.isnan(ratio):
            self.target(
                what, limit, "×", None, f"no peer, or under {ENOUGH_ROUNDS} quiet rounds {note}".strip()
            )
        else:
            self.target(what, limit, "×", ratio, note)

    def worst(self, what: str, limit: float, ratios: Mapping[str, float]) -> None:
        if ratios:
            where = _worst_point(ratios)
            self.ratio(f"{what}, worst", limit, ratios[where], f"at {where}")

    def mean(self, what: str, limit: float, ratios: Mapping[str, float]) -> None:
        if ratios:
            mean, where = math.exp(statistics.fmean(map(math.log, ratios.values()))), _worst_point(ratios)
            note = f"at {where}" if math.isnan(mean) else f"over {len(ratios)} points"
            self.ratio(f"{what}, geometric mean", limit, mean, note)

    def verdicts(self) -> None:
        if not self.targets:
            return
        width = max(len(target.what) for target in self.targets)
        self.table("Targets", "verdict".rjust(10), "target".ljust(width), "at most", "measured", "note")
        for target in self.targets:
            value = "" if target.value is None else f"{target.value:.3g}{target.unit}"
            self.row(
                target.verdict,
                target.what.ljust(width),
                f"{target.limit:.3g}{target.unit}",
                value,
                target.note,
            )


def _worst_point(ratios: Mapping[str, float]) -> str:
    return max(ratios, key=lambda point: math.inf if math.isnan(ratios[point]) else ratios[point])


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return "" if math.isnan(cell) else f"{float(f'{cell:.3g}'):g}"
