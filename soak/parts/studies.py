"""Study after study on one Lab, whose memory, descriptors and threads must stay flat."""

from collections import Counter
from math import ceil
from typing import Any

from hoplab.apis.registry import APIS
from soak import cells
from soak.census import holdings, staff
from soak.notebook import Notebook
from soak.trial import BrokenPromiseError, Trial

COUNT = 1000
RANKS = 2
LEAST_ROUNDS = 16  # The allocator settles within a quarter of them.
# For each role, from the second quarter to the last. Python's allocator takes a MiB at a time, and
# ipyparallel remembers the signatures of the last 65,536 messages.
NOISE_BYTES, STUDY_BYTES = 4 << 20, 4 << 10


def deck(trial: Trial) -> list[dict[str, Any]]:
    """One small study of each API, and a few of other kinds."""
    operations = ["pingpong", "allreduce", "halo", "alltoall", "counter", "bcast"]
    apis = trial.chosen([name for name, api in APIS.items() if api.transports != ("mpi",)])
    studies: list[dict[str, Any]] = [
        {"operation": operations[index % len(operations)], "api": api, "size": 4096}
        for index, api in enumerate(apis)
    ]
    return [
        *studies,
        {"operation": "pingpong", "transport": "tcp", "size": "128KiB"},
        {"operation": "allgather", "size": "1MiB"},
        {"operation": "allreduce", "origin": "modelled", "size": "8B..1KiB"},
    ]


def run(trial: Trial) -> None:
    studies, notebook, store = deck(trial), Notebook(), trial.sandbox.disk / "studies.db"
    rounds, history = ceil(trial.scaled(COUNT, LEAST_ROUNDS * len(studies)) / len(studies)), []
    notebook.run(cells.new_lab, RANKS)
    notebook.run(cells.check_lab)
    first_staff = staff(notebook)
    print()
    for number in range(rounds):
        dice = trial.dice("studies", number)
        store.unlink(missing_ok=True)
        for fields in dice.sample(studies, len(studies)):
            seeded = fields if "origin" in fields else fields | {"seed": dice.getrandbits(31)}
            insist_on_rows(notebook.run(cells.study, seeded, dice.choice([None, store]))[1])
        notebook.run(cells.check_lab)
        history.append(holdings(notebook))
        if len(history) % ceil(rounds / 4) == 0:
            print(f"{len(history) * len(studies):,} of {rounds * len(studies):,} studies are done")
    if staff(notebook) != first_staff:
        raise BrokenPromiseError("the Lab's processes changed, which could hide a leak")
    notebook.close()
    judge(trial, history, len(studies))


def insist_on_rows(rows: list[dict[str, Any]]) -> None:
    for row in rows:
        if row["status"] != "ok":
            raise BrokenPromiseError(f"{row['operation']} of {row['api']}: {row['status']}")


def judge(trial: Trial, history: list[dict[str, Counter[str]]], per_round: int) -> None:
    """A leak raises even the least that is held. The first quarter loads code and fills caches."""
    quarter = len(history) // 4
    early, late = history[quarter : 2 * quarter], history[-quarter:]
    between = (len(history) - 2 * quarter) * per_round
    title = f"{len(history) * per_round:,} studies on one Lab: the second quarter, and the last"
    trial.report.table(
        title, "process".rjust(10), "MB", "MB later", "descriptors", "later", "threads", "later"
    )
    for role in history[0]:
        row: list[object] = []
        for kind in ("memory", "descriptors", "threads"):
            before, after = (min(held[role][kind] for held in span) for span in (early, late))
            row += [f"{each / 1e6:.1f}" if kind == "memory" else each for each in (before, after)]
            if after - before > (NOISE_BYTES + STUDY_BYTES * between if kind == "memory" else 0):
                trial.fail("studies", f"the {role}'s {kind} grew from {before:,} to {after:,}")
        trial.report.row(role, *row)
