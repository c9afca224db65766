"""Reading a 100 MB log, and how often `compare` is wrong about real runs."""

import time
import warnings
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import hoplab as hl
from benchmarks.options import Options
from benchmarks.report import Report

LOG_BYTES = 100_000_000
SLOWDOWN = 1.2
TABLE = "# OSU MPI Latency Test v7.3\n# Size          Latency (us)\n" + "".join(
    f"{2**power:<10}{1 + 2**power / 1e4:18.2f}\n" for power in range(23)
)
NOISE = "node017:4211:4211 [0] NCCL INFO Channel 03/0 : 7[7] -> 0[0] via P2P/IPC/read\n"
LOGS = {"a job's log": NOISE * 200 + TABLE, "nothing but tables": TABLE}


def run(options: Options, report: Report) -> None:
    _reading(report)
    _comparing(report, runs=3 if options.quick else 8)


def _reading(report: Report) -> None:
    read = hl.read  # Imported here, outside the time.
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="error", category=hl.FileWarning):
        for what, piece in LOGS.items():
            (path := Path(folder, "job.log")).write_text(piece * (LOG_BYTES // len(piece)))
            started = time.perf_counter()
            rows = len(read(path).table)
            report.target(
                f"reading 100 MB of {what}", 10, " s", time.perf_counter() - started, f"{rows:,} rows"
            )


def _comparing(report: Report, runs: int) -> None:
    """Each run is compared with the next, as it is and with its times made a fifth longer."""
    study = hl.Study(operation=["pingpong", "allreduce"], size="8B..1MiB")
    with hl.Lab() as lab:
        results = [lab.run(study, progress=False) for _ in range(runs)]
    same = pd.concat(hl.compare(a, b) for a, b in pairwise(results))
    slowed = pd.concat(hl.compare(a, _slowed(b)) for a, b in pairwise(results))
    same, slowed = (pairs[pairs["ratio_low"].notna()] for pairs in (same, slowed))
    note = f"{len(same)} pairs in one mood, of {(runs - 1) * len(results[0])}"
    wrong, missed = same["different"].mean(), (slowed["verdict"] != "b is slower").mean()
    report.target("a run called different from its repeat", 10, "%", 100 * wrong if len(same) else None, note)
    report.target("a slowdown of 20% not found", 20, "%", 100 * missed if len(same) else None, note)


def _slowed(results: hl.Results) -> hl.Results:
    table, samples = results.table.copy(), results.samples.copy()
    table[["time_us", "ci_low_us", "ci_high_us"]] *= SLOWDOWN
    samples["time_us"] *= SLOWDOWN
    return hl.Results(results.study, results.machine, table, samples=samples)
