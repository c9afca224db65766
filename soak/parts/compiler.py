"""A study beside a busy compiler: it may slow down, but not collapse, and a slow row must be marked."""

import time
from statistics import geometric_mean
from typing import Any

import numpy as np

from soak import cells
from soak.notebook import PATIENCE_SECONDS, Notebook, Step, tell
from soak.parts.studies import insist_on_rows
from soak.trial import BrokenPromiseError, Trial

STUDY = {"operation": ["pingpong", "allreduce"], "size": [8, "4KiB", "64KiB", "1MiB"]}
REPEATS = 5
# Ranks that spin while their peer has lost its core would be a thousand times slower.
LONGER_STUDY, SLOWER_MESSAGES = 5, 2


def run(trial: Trial) -> None:
    notebook, compiler = Notebook(), Notebook()
    notebook.run(cells.new_lab, 2)
    notebook.run(cells.study, STUDY)
    compiler.begin(compile_for_ever)
    if not isinstance(compiler.hear(time.monotonic() + PATIENCE_SECONDS), Step):
        raise BrokenPromiseError("the compiler did not start")
    trial.report.table(
        "A study beside a busy compiler", "alone s", "beside s", "times ×", "worst ×", "marked"
    )
    longer, unmarked = [], []
    for _ in range(trial.scaled(REPEATS, 1)):
        compiler.process.suspend()
        alone_s, alone = _timed(notebook)
        compiler.process.resume()
        beside_s, beside = _timed(notebook)
        ratios = [busy["time_us"] / calm["time_us"] for calm, busy in zip(alone, beside, strict=True)]
        marked = [bool(row["disturbed"]) for row in beside]
        trial.report.row(
            alone_s, beside_s, geometric_mean(ratios), max(ratios), f"{sum(marked)} of {len(marked)}"
        )
        longer.append(beside_s / alone_s)
        unmarked += [ratio for ratio, mark in zip(ratios, marked, strict=True) if not mark]
    compiler.process.kill()
    notebook.close()
    trial.report.target("a study's duration beside a compiler", LONGER_STUDY, "×", geometric_mean(longer))
    slower, note = (geometric_mean(unmarked), "") if unmarked else (None, "all were marked")
    trial.report.target("the times in its rows that are not marked", SLOWER_MESSAGES, "×", slower, note)


def compile_for_ever() -> None:
    import numba

    while True:
        numba.njit(lambda values: np.sort(values).cumsum())(np.ones(3))
        tell(Step([]))


def _timed(notebook: Notebook) -> tuple[float, list[dict[str, Any]]]:
    start = time.monotonic()
    rows = notebook.run(cells.study, STUDY)[1]
    insist_on_rows(rows)
    return time.monotonic() - start, rows
