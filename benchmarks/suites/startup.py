"""Seconds from Run to the first point: with warm engines, a warm cache, and nothing compiled."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

import hoplab as hl
from benchmarks.options import Options
from benchmarks.report import Report

PATIENCE_SECONDS = 600
STUDY = {"operation": ["pingpong", "allreduce"], "api": ["comm", "bip", "am"], "size": "8B..1MiB"}


def run(options: Options, report: Report) -> None:
    with tempfile.TemporaryDirectory(prefix="hoplab-cache-") as empty_cache:
        settings = {} if options.quick else {"HOPLAB_CACHE": empty_cache}
        cold_s, _ = _in_new_process(settings)
        warm_cache_s, warm_engines_s = _in_new_process(settings)
    report.target("Run to first point, warm engines", 1, " s", warm_engines_s)
    report.target("Run to first point, warm cache", 12, " s", warm_cache_s)
    cold = (None, "left out by --quick") if options.quick else (cold_s, "")
    report.target("Run to first point, cold cache", 60, " s", *cold)


def _in_new_process(settings: dict[str, str]) -> list[float]:
    command = [sys.executable, "-m", __name__]
    child = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    if child.returncode:
        raise hl.HoplabError(f"the study that times start-up failed:\n{child.stderr[-2000:]}")
    return list(json.loads(child.stdout))


def _seconds_to_first_point(lab: Any) -> float:
    study, arrived = hl.Study(**STUDY), threading.Event()
    start = time.monotonic()
    run = lab.start(study)
    run.watch(lambda run, rows: arrived.set() if rows or run.state != "running" else None)
    arrived.wait(PATIENCE_SECONDS)
    seconds = time.monotonic() - start
    statuses = set(run.wait().table.status)
    if statuses != {"ok"}:
        raise hl.HoplabError(f"not every point was measured: {statuses}")
    return seconds


if __name__ == "__main__":
    new_lab = hl.Lab(ranks=2)
    try:
        print(json.dumps([_seconds_to_first_point(new_lab) for _ in range(2)]))
    finally:
        new_lab.close()
