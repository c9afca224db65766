"""Many ranks on two cores: every API still gives right results, and says that it was oversubscribed."""

import os
import time

from hoplab.apis.registry import APIS
from soak import cells
from soak.census import holdings, leftovers
from soak.notebook import Notebook
from soak.parts.studies import insist_on_rows
from soak.trial import Trial, insist

RANKS = 32
COLLECTIVES = ["barrier", "bcast", "allgather", "alltoall", "allreduce"]


def run(trial: Trial) -> None:
    ranks, folder = trial.scaled(RANKS, 3), trial.sandbox.disk / "ranks"
    folder.mkdir()
    notebook = Notebook({"TMPDIR": str(folder)})
    notebook.process.cpu_affinity(sorted(os.sched_getaffinity(0))[:2])
    notebook.run(cells.new_lab, ranks)
    trial.report.table(f"{ranks} ranks on two cores", "work".rjust(28), "points", "s")
    start = time.monotonic()
    notebook.run(cells.check_lab)
    trial.report.row("starting", "", time.monotonic() - start)
    apis = trial.chosen([name for name, api in APIS.items() if not api.baseline])
    for name, fields in {
        "collectives": {"operation": COLLECTIVES, "size": [8, "64KiB"]},
        "allreduce over tcp": {"operation": "allreduce", "transport": "tcp", "size": [8, "64KiB"]},
        "allreduce over every API": {"operation": "allreduce", "api": apis, "size": "4KiB"},
    }.items():
        start = time.monotonic()
        rows = notebook.run(cells.study, fields)[1]
        insist_on_rows(rows)
        if not all(row["oversubscribed"] and row["ranks"] == ranks for row in rows):
            trial.fail(name, f"a row does not say that {ranks} ranks shared the cores")
        trial.report.row(name, len(rows), time.monotonic() - start)
    print(f"\nAn engine holds {holdings(notebook)['engine']['memory'] / ranks / 1e6:.0f} MB of its own")
    notebook.close()
    insist(lambda: leftovers(trial.sandbox, folder), 30)
