"""What a part of the soak is given, and where it puts what it finds."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.report import Report
from soak.sandbox import Sandbox


class BrokenPromiseError(Exception):
    """A hang, a loss, a leak, or an error that does not explain itself."""


@dataclass
class Trial:
    """A broken promise fails the soak. A time is only judged as a target, since it depends on the load."""

    seed: int
    scale: float
    sandbox: Sandbox
    only: list[str]  # Routes, faults and APIs. Of a kind that is not named, all are tried.
    lanes: int  # Faults that are tried at once.
    report: Report = field(default_factory=Report)
    broken: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def dice(self, *purpose: object) -> random.Random:
        """The same for a seed and a purpose, whatever else runs."""
        return random.Random(repr((self.seed, *purpose)))

    def scaled(self, full: int, least: int) -> int:
        return max(least, round(full * self.scale))

    def chosen(self, names: list[str]) -> list[str]:
        return [name for name in names if name in self.only] or names

    def fail(self, where: str, what: object) -> None:
        self.broken.append(f"{where}: {what}")
        print(f"BROKEN: {self.broken[-1]}", flush=True)


def insist(complaint: Callable[[], str | None], seconds: float) -> float:
    """Wait until there is no complaint. Returns how long that took."""
    start = time.monotonic()
    while text := complaint():
        if time.monotonic() - start > seconds:
            raise BrokenPromiseError(f"after {seconds:g} s, {text}")
        time.sleep(0.05)
    return time.monotonic() - start
