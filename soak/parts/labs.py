"""Several Labs start at once on an empty cache: all must work, and each module is compiled only once."""

import re
import threading
import time
from collections import Counter

from soak import cells
from soak.census import leftovers
from soak.notebook import Notebook
from soak.parts.studies import insist_on_rows
from soak.sandbox import Sandbox, command_of
from soak.trial import Trial, insist

LABS = 6
RANKS = 2


def run(trial: Trial) -> None:
    count, folder = trial.scaled(LABS, 2), trial.sandbox.disk / "labs"
    folder.mkdir()
    environment = {"TMPDIR": str(folder), "HOPLAB_CACHE": str(trial.sandbox.disk / "cold-cache")}
    notebooks, start = [Notebook(environment) for _ in range(count)], time.monotonic()
    compilers: dict[int, str] = {}
    done = threading.Event()
    threading.Thread(target=_watch_compilers, args=(trial.sandbox, compilers, done), daemon=True).start()
    try:
        for notebook in notebooks:
            notebook.run(cells.new_lab, RANKS)
        for notebook in notebooks:
            notebook.begin(cells.study, {"operation": ["pingpong", "allreduce"], "size": 8})
        for notebook in notebooks:
            insist_on_rows(notebook.value()[1])
    finally:
        done.set()
    compiled = Counter(compilers.values())
    trial.report.table("Labs starting at once on a cold cache", "Labs", "all done s", "modules", "compilers")
    trial.report.row(count, time.monotonic() - start, len(compiled), compiled.total())
    if set(compiled.values()) != {1}:
        trial.fail("labs", f"each module should be compiled once, but the counts are {dict(compiled)}")
    for notebook in notebooks:
        notebook.close()
    insist(lambda: leftovers(trial.sandbox, folder), 30)


def _watch_compilers(sandbox: Sandbox, compilers: dict[int, str], done: threading.Event) -> None:
    while not done.wait(0.2):  # Importing numba alone takes longer.
        for process in sandbox.processes():
            if module := re.search(r"^import (hoplab\.[\w.]+)$", command_of(process), re.MULTILINE):
                compilers[process.pid] = module[1]
