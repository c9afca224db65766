"""Markdown tables, printed row by row, and the verdict on each target."""

import math
import os
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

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


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return "" if math.isnan(cell) else f"{float(f'{cell:.3g}'):g}"
