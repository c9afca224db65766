"""A real Open MPI obeys the tuner's file: its own monitoring shows the messages of hoplab's schedules."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hoplab as hl
from benchmarks.peers.launch import isolated
from benchmarks.peers.libraries import OPEN_MPI
from hoplab.algorithms import registry
from hoplab.formats.openmpi_rules import BLIND_TO_SIZE, algorithm_numbers
from hoplab.study.tuning import tune
from tests.study.test_tuning import invented

RANKS = 8
SHORT, LONG = 1024, 4096  # The tuner puts the change of algorithm just above 2048.
WINNERS = {
    "allgather": ("ring", "bruck"),
    "allreduce": ("ring", "recursive_doubling"),
    "alltoall": ("bruck", "pairwise"),
    "bcast": ("linear", "pipeline:segment=512"),
    "gather": ("linear", "binomial"),  # Of gather, scan and scatter, the first is to serve both sizes.
    "reduce": ("pipeline:segment=256", "linear"),
    "reduce_scatter": ("ring", "recursive_halving"),
    "scan": ("recursive_doubling", "linear"),
    "scatter": ("binomial", "linear"),
}
SIZES = (2048, 2112)
PROGRAM = """
import sys, numpy as np
from mpi4py import MPI
comm = MPI.COMM_WORLD
p = comm.size
comm.Barrier()
for operation in sys.argv[3:]:
    for n in (int(size) // 8 for size in sys.argv[1:3]):
        out, got = {
            "allgather": (n, n * p), "gather": (n, n * p), "scatter": (n * p, n), "alltoall": (n * p, n * p),
            "reduce_scatter": (n, n // p),
        }.get(operation, (n, n))
        arrays = [np.ones(out), np.ones(got)][: 1 if operation == "bcast" else 2]
        shares = [[n // p] * p] if operation == "reduce_scatter" else []
        getattr(comm, operation.capitalize())(*arrays, *shares)
"""


@pytest.fixture(scope="module")
def ompi_info():
    if not OPEN_MPI.installed and os.environ.get("CI") != "true":
        pytest.skip("no Open MPI in .peers/: `make bench` installs it")
    return OPEN_MPI.program("ompi_info")


@pytest.fixture(scope="module")
def tuning():
    races = [
        invented(operation, RANKS, sizes=[SHORT, LONG], **{short: [1, 1.5], long: [2, 1]})
        for operation, (short, long) in WINNERS.items()
    ]
    barrier = invented("barrier", RANKS, sizes=[0], linear=[1], tree=[2])
    return tune(pd.concat([*races, barrier]), use=False)


def traffic(folder: Path, *options):
    """The messages and bytes between each two ranks, as Open MPI counted them."""
    folder.mkdir()
    watch = {"enable": "2", "enable_output": "3", "filename": str(folder / "seen")}
    mca = [word for name, value in watch.items() for word in ("--mca", f"pml_monitoring_{name}", value)]
    program = [OPEN_MPI.program("python"), "-c", PROGRAM, *map(str, SIZES), *WINNERS]
    launcher = [OPEN_MPI.program("mpiexec"), *OPEN_MPI.launcher_options, "-n", str(RANKS)]
    command = isolated([*launcher, "--mca", "pml", "ob1,monitoring", *mca, *options, *program])
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    seen = np.zeros((RANKS, RANKS, 2), np.int64)
    for file in folder.iterdir():
        for line in re.findall(
            r"^[EI]\t(\d+)\t(\d+)\t(\d+) bytes\t(\d+) msgs", file.read_text(), re.MULTILINE
        ):
            source, target, sent, messages = map(int, line)
            seen[source, target] += messages, sent
    return seen


def scheduled():
    calls = [
        (operation, specs[0 if operation in BLIND_TO_SIZE else index], size)
        for operation, specs in WINNERS.items()
        for index, size in enumerate(SIZES)
    ]
    wanted = np.zeros((RANKS, RANKS, 2), np.int64)
    for operation, spec, size in [("barrier", "linear", 0), *calls]:
        pattern = "allreduce" if operation == "scan" else operation  # Open MPI's scan doubles both ways.
        schedule = registry.build(pattern, registry.sized(operation, spec, RANKS, size), RANKS)
        each = np.column_stack([np.ones(len(schedule), np.int64), schedule.transfer_bytes(size, 8)])
        np.add.at(wanted, (schedule.source, schedule.target), each)
    return wanted


def test_open_mpi_sends_just_what_the_tuned_schedules_send(ompi_info, tuning, tmp_path):
    tuning.to_openmpi(rules := tmp_path / "rules.conf", ompi_info)
    dynamic = [
        "--mca",
        "coll_tuned_use_dynamic_rules",
        "1",
        "--mca",
        "coll_tuned_dynamic_rules_filename",
        rules,
    ]
    assert traffic(tmp_path / "tuned", *dynamic).tolist() == scheduled().tolist()
    assert traffic(tmp_path / "untuned").tolist() != scheduled().tolist()


def test_the_numbers_used_without_an_installation_are_open_mpis(ompi_info):
    real = algorithm_numbers(ompi_info)
    for operation, numbers in algorithm_numbers(None).items():
        assert numbers.items() <= real[operation].items()


def test_the_file_takes_the_best_algorithm_that_open_mpi_has(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    race = invented(sizes=[1024], swing=[1], ring=[2], linear=[3])
    tune(race, use=False).to_openmpi(tmp_path / "rules")
    numbers = [line.split("#")[0].split() for line in (tmp_path / "rules").read_text().splitlines()]
    assert " | ".join(map(" ".join, numbers)) == (
        "1 | 2 | 3 | 1 | 1 | 0 0 0 0 | 4 | 3 | 0 0 0 0 | 1024 4 0 0 | 1025 0 0 0 | 5 | 1 | 0 0 0 0"
    )


def test_a_wrong_ompi_info_is_named(tuning, tmp_path):
    with pytest.raises(hl.UsageError, match=r"cannot run .*Give the path of Open MPI's ompi_info"):
        tuning.to_openmpi(tmp_path / "rules", tmp_path / "missing")
