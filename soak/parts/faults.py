"""Faults at random moments: no hang, orphan, leak or finished point lost, and a Lab that works after."""

import random
import re
import shutil
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import hoplab as hl
from hoplab.apis.registry import APIS
from hoplab.native import cache
from soak import cells
from soak.census import holdings, leftovers, staff
from soak.notebook import End, Notebook, Step
from soak.sandbox import SHARED_MEMORY
from soak.trial import BrokenPromiseError, Trial, insist

COUNT = 200
HANG_SECONDS = 90  # Far beyond any promise, so that a loaded machine is not taken for a hang.
TIDY_SECONDS = 30
WORK_SECONDS = 1.5  # A fault falls within this long of warm work: several calls, and the gaps between them.
START_UP_SHARE = 0.3
STEPS = 3  # A cell that takes so many after a fault has ridden it out.
RANKS = 2
NOTICED, REPLACED, SWEPT = "a fault ends the work", "the Lab answers again", "a killed kernel's Lab is gone"
PROMISED_SECONDS = {NOTICED: 2, REPLACED: 20, SWEPT: 10}


class Fault(NamedTuple):
    target: str | None  # A role in the Lab, or the notebook. None fills a file system instead.
    signal: int = 0
    words: str = ""  # What an error must say, as a pattern.


FAULTS = {
    "stop": Fault("notebook", cells.STOP_BUTTON),
    "ctrl-c": Fault("notebook", signal.SIGINT),
    "killed-engine": Fault("engine", signal.SIGKILL, "engine.*(died|SIGKILL)"),
    "frozen-engine": Fault("engine", signal.SIGSTOP, "engine.*frozen"),
    "killed-controller": Fault("controller", signal.SIGKILL, "controller.*(died|SIGKILL)"),
    "frozen-controller": Fault("controller", signal.SIGSTOP, "controller.*frozen"),
    "killed-kernel": Fault("notebook", signal.SIGKILL),
    "full-disk": Fault(None, words="is full|No space left"),
    "full-shm": Fault(None, words="is full|No space left"),
}


def run(trial: Trial) -> None:
    names = trial.chosen([*FAULTS])
    if not trial.sandbox.private:
        trial.skipped += [
            f"{name}, which needs a mount namespace" for name in names if not FAULTS[name].target
        ]
        names = [name for name in names if FAULTS[name].target]
    count, deck = trial.scaled(COUNT, len(names)), list[str]()
    while names and len(deck) < count:
        deck += trial.dice("deck", len(deck)).sample(names, len(names))
    victim = Victim(trial)
    columns = ("fault".rjust(17), "during".rjust(15), "at s", "ended s", "usable s", "points", "outcome")
    trial.report.table("Faults", "number", *columns)
    for number, name in enumerate(deck[:count], 1):
        try:
            trial.report.row(number, name, *victim.suffer(name, trial.dice("fault", number)))
        except BrokenPromiseError as error:
            trial.fail(f"fault {number}, {name} {victim.doing}", error)
            victim.abandon()
    victim.retire()
    for promise, seconds in victim.seconds.items():
        trial.report.target(f"{promise}, at the slowest", PROMISED_SECONDS[promise], " s", max(seconds))


class Victim:
    """A notebook with a Lab. Its temporary files, results and newly compiled code share the small disk."""

    def __init__(self, trial: Trial) -> None:
        self._sandbox = trial.sandbox
        self._temporary, self._store = self._sandbox.disk / "tmp", self._sandbox.disk / "runs.db"
        self._environment = {"TMPDIR": str(self._temporary), "HOPLAB_CACHE": str(self._borrow_cache())}
        self._notebook: Notebook | None = None
        self._start_up_s = 0.0
        self._held: dict[str, int] = {}
        self._rows: list[dict[str, Any]] = []
        self.doing = ""
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def suffer(self, name: str, dice: random.Random) -> tuple[object, ...]:
        """Meet one fault and check what follows. Returns its cells of the table."""
        notebook, fault = self._notebook or self._open(), FAULTS[name]
        starting, work = dice.random() < START_UP_SHARE, dice.choice(["study", "study", "calls", "edits"])
        work = "study" if name == "stop" else work
        moment = max(0.0, dice.uniform(-0.2, 1)) * (self._start_up_s if starting else WORK_SECONDS)
        during = f"{work}{', start-up' * starting}"
        self.doing, self._rows = f"at {moment:.2f} s of {during}", []
        self._store.unlink(missing_ok=True)
        if starting:
            notebook.run(cells.new_lab, RANKS)
        with ExitStack() as fillings:
            place, no_new_files = (
                self._sandbox.disk if name == "full-disk" else SHARED_MEMORY,
                dice.random() < 0.5,
            )
            filling = self._sandbox.full(place, no_new_files)
            if not fault.target and not moment:
                fillings.enter_context(filling)
            self._begin(notebook, work, dice)
            steps = 1 if starting or not moment else dice.choice([1, 2, 2, 2])  # The second has results.
            end = self._follow(notebook, HANG_SECONDS, steps) or self._follow(notebook, moment)
            if end and (fault.target or moment):
                raise BrokenPromiseError(f"the work ended before the fault: {end.error} {end.message}")
            if fault.target:
                self._strike(notebook, fault, dice)
            elif moment:
                fillings.enter_context(filling)
            struck = time.monotonic()
            if name == "killed-kernel":
                return during, moment, self._bury(notebook), "", self._check_points(End()), "swept"
            end, outcome = self._await_end(notebook, fault, end)
            ended_s = time.monotonic() - struck
        if fault.target and outcome != "carried on":
            self.seconds[NOTICED].append(ended_s)
        notebook.run(cells.check_lab, seconds=HANG_SECONDS)
        usable_s = time.monotonic() - struck
        if fault.target:
            self.seconds[REPLACED].append(usable_s)
        insist(lambda: self._leftovers() or self._growth(notebook), TIDY_SECONDS)
        if text := notebook.tracebacks():
            raise BrokenPromiseError(f"the notebook printed a {text}")
        return during, moment, ended_s, usable_s, self._check_points(end), outcome

    def retire(self) -> None:
        if self._notebook:
            self._notebook.close()
            self._notebook = None
        insist(self._leftovers, TIDY_SECONDS)

    def abandon(self) -> None:
        """After a broken promise, so that the next fault is not blamed for it."""
        self._sandbox.end_processes()
        if self._notebook:
            self._notebook.close()
        self._notebook = None
        for path in [*self._temporary.iterdir(), *(SHARED_MEMORY.iterdir() if self._sandbox.private else ())]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _borrow_cache(self) -> Path:
        """A cache on the small disk that links to all that is compiled already."""
        for module in (
            "hoplab.kernels.node",
            "hoplab.kernels.measure",
            *(api.module for api in APIS.values()),
        ):
            cache.build(module) if module != APIS["mpi4py"].module else None
        own = self._sandbox.disk / "cache" / cache.root().name
        own.mkdir(parents=True)
        self._temporary.mkdir()
        current = {path.name for path in cache.root().iterdir() if not path.name.startswith("kernel-")}
        for name in current:
            (own / name).symlink_to(cache.root() / name)
        return own.parent

    def _open(self) -> Notebook:
        self.doing = "before it, in a new notebook"
        notebook = self._notebook = Notebook(self._environment)
        notebook.run(cells.new_lab, RANKS)
        start = time.monotonic()
        notebook.run(cells.check_lab)
        self._start_up_s = min(self._start_up_s or HANG_SECONDS, time.monotonic() - start)
        self._held = holdings(notebook)["notebook"]
        return notebook

    def _begin(self, notebook: Notebook, work: str, dice: random.Random) -> None:
        transport = dice.choice(["shm", "shm", "tcp"])
        if work != "study":
            notebook.begin(cells.calls, transport, dice.getrandbits(48) if work == "edits" else None)
            return
        operations = dice.sample(["pingpong", "bandwidth", "halo", "allreduce", "alltoall", "bcast"], 6)
        api = dice.choice([name for name in APIS if name != "mpi"])
        fields = {"operation": operations, "api": [*{"comm": 0, api: 0}], "size": "64B..4MiB"}
        if transport in APIS[api].transports:
            fields["transport"] = transport
        self.doing += f" of {api}"
        notebook.begin(cells.study, fields, self._store)

    def _follow(self, notebook: Notebook, seconds: float, steps: int | None = None) -> End | None:
        """Until the cell ends; or else for so long, or if `steps` are asked for, until it has taken them."""
        deadline, taken = time.monotonic() + seconds, 0
        while taken != steps:
            news = notebook.hear(deadline)
            if news is None and steps is not None:
                raise BrokenPromiseError(f"the work hung: it neither ended nor went on within {seconds:g} s")
            if not isinstance(news, Step):
                return news
            self._rows += news.rows
            taken += 1
        return None

    def _strike(self, notebook: Notebook, fault: Fault, dice: random.Random) -> None:
        def targets() -> list[psutil.Process]:
            return [process for process, role in staff(notebook).items() if role == fault.target]

        if fault.target == "notebook":
            notebook.signal(fault.signal)
        else:
            insist(lambda: None if targets() else f"there is no {fault.target}", HANG_SECONDS)
            dice.choice(targets()).send_signal(fault.signal)

    def _await_end(self, notebook: Notebook, fault: Fault, end: End | None) -> tuple[End, str]:
        """A fault must end the work with an error that names it, unless the work can go on regardless."""
        if fault.words:
            if end := end or self._follow(notebook, HANG_SECONDS, STEPS):
                if end.error not in hl.__all__ or not re.search(fault.words, end.message):
                    raise BrokenPromiseError(f"the error does not name the fault: {end.error}: {end.message}")
                return end, end.error
            notebook.signal(signal.SIGINT)
        end = self._follow(notebook, HANG_SECONDS)
        if end is None:
            raise BrokenPromiseError(f"the work did not stop within {HANG_SECONDS} s")
        named = fault.words and re.search(fault.words, end.message)  # It came just before the Ctrl-C.
        if not (named or end.error == "KeyboardInterrupt" or (end.value and end.value[0] != "done")):
            raise BrokenPromiseError(f"the work did not end as stopped: {end.error or 'done'} {end.message}")
        return end, "carried on" if fault.words else "stopped"

    def _bury(self, notebook: Notebook) -> float:
        with suppress(BrokenPromiseError):
            self._follow(notebook, HANG_SECONDS)
        notebook.close()
        self._notebook = None
        self.seconds[SWEPT].append(insist(self._leftovers, TIDY_SECONDS))
        return self.seconds[SWEPT][-1]

    def _leftovers(self) -> str | None:
        return leftovers(self._sandbox, self._temporary, self._notebook, RANKS)

    def _growth(self, notebook: Notebook) -> str | None:
        held = holdings(notebook)["notebook"]
        grown = [kind for kind in ("descriptors", "threads") if held[kind] > self._held[kind]]
        return " and ".join(f"the notebook has {held[x]} {x}, not {self._held[x]}" for x in grown)

    def _check_points(self, end: End) -> int:
        """All that were reported as finished must be in the file or, if that is what failed, in the error."""
        if wrong := [row["status"] for row in self._rows if row["status"].startswith("failed")]:
            raise BrokenPromiseError(f"a point {wrong[0]}")
        finished = {row["key"] for row in self._rows}
        if finished and end.error not in ("", "KeyboardInterrupt") and not finished <= set(end.kept):
            raise BrokenPromiseError(f"the error lacks {len(finished - set(end.kept))} finished points")
        try:
            stored = set(hl.load(self._store).table["key"]) if finished else set()
        except hl.HoplabError as error:
            raise BrokenPromiseError(f"the results cannot be read: {error}") from None
        if (lost := finished - stored) and end.error != "StoreError":
            raise BrokenPromiseError(f"{len(lost)} of {len(finished)} finished points are not in the file")
        return len(finished)
