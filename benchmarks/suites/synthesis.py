"""Synthesized schedules against their bounds, and the time beside TACOS.

To compare, set HOPLAB_TACOS to the example program of astra-sim/tacos, built at -O3 with a width and height
of 24 and one chunk for each NPU.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.options import Options
from benchmarks.report import Report
from hoplab.errors import HoplabError
from hoplab.native import cache
from hoplab.synthesis.heuristics import FLOOD, NEGOTIATE
from hoplab.synthesis.result import Synthesized
from hoplab.synthesis.synthesize import synthesize
from hoplab.topology import Topology, resolve
from hoplab.topology.graph import Graph

LIMIT_SECONDS = 60
BUDGET_SECONDS = 20  # A third of what is allowed, so that a miss does not hold up the other suites.
STORED = "store-and-forward"
TACOS_SIDE, LARGE_SIDE, ROUNDS = 24, 64, 5

# The most steps allowed for allgather and for alltoall: the bounds, and one more on Heawood and Spidergon-16.
WORMHOLE = {
    "ring:8": (4, 8),
    "octagon": (3, 4),
    "hypercube:3": (3, 4),
    "petersen": (3, 5),
    "kautz:degree=3,diameter=2": (4, 7),
    "mesh:3x3": (4, 6),
    "mesh:3x4": (6, 12),
    "spidergon:12": (4, 9),
    "spidergon:16": (5, 17),
    "heawood": (5, 10),
    "hypercube:4": (4, 8),
    "mesh:4x4": (8, 16),
    "mesh:8x8": (32, 134),  # Alltoall within 5% of 128.
}
# Chunks and steps, from the tests of astra-sim/tacos, and for the DGX-1 from microsoft/msccl-tools.
STORE_AND_FORWARD = [
    *[("mesh:5x5", 1, 12), ("mesh:10x10", 2, 99), ("mesh:7x12", 3, 125), ("torus:3x3x3", 1, 5)],
    *[("torus:3x4x5", 2, 20), ("mesh:3x4x5", 2, 40), ("DGX-1", 1, 2), ("DGX-1", 6, 7)],
]
SINGLE_NVLINKS = [(0, 1), (0, 2), (1, 3), (2, 6), (3, 7), (4, 5), (4, 6), (5, 7)]
DOUBLE_NVLINKS = [(0, 3), (0, 4), (1, 2), (1, 5), (2, 3), (4, 7), (5, 6), (6, 7)]

LARGE = """
import sys
from benchmarks.probes import peak_resident_bytes
from hoplab.synthesis.synthesize import synthesize
found = synthesize("allgather", sys.argv[1], switching="store-and-forward", budget=60, progress=False)
print(found.steps, found.gap, peak_resident_bytes())
"""


def run(options: Options, report: Report) -> None:
    for module in (FLOOD, NEGOTIATE):
        cache.load(module)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wormhole = [
            (operation, spec, 1, most)
            for spec, limits in WORMHOLE.items()
            for operation, most in zip(("allgather", "alltoall"), limits, strict=True)
        ]
        _quality(report, folder, "wormhole", wormhole)
        _quality(report, folder, STORED, [("allgather", *case) for case in STORE_AND_FORWARD])
        _beside_tacos(report, folder, None if options.quick else os.environ.get("HOPLAB_TACOS"))
        if not options.quick:
            _large(report, folder)


def _quality(report: Report, folder: Path, switching: str, cases: list[tuple[str, str, int, int]]) -> None:
    columns = ("operation", "topology".rjust(25), "chunks", "bound", "allowed", "steps", "s", "shuffled", "s")
    report.table(f"Synthesis, {switching}, all ports: by name, and as a shuffled edge list", *columns)
    excess, lag, seconds = [], [], []
    for operation, spec, chunks, most in cases:
        topology = _dgx1() if spec == "DGX-1" else resolve(spec)
        named, listed = (
            _synthesized(operation, given, switching, chunks)
            for given in (topology, _shuffled(topology, folder))
        )
        found = named.steps, named.seconds, listed.steps, listed.seconds
        report.row(operation, spec, chunks, named.lower_bound, most, *found)
        excess.append(named.steps - most)
        lag.append(listed.steps - named.steps)
        seconds += [named.seconds, listed.seconds]
    report.target(
        f"{switching}: steps beyond those allowed", 0, "", max(excess), f"worst of {len(cases)} cases"
    )
    report.target(f"{switching}: steps lost by shuffling the nodes", 1, "", max(lag))
    report.target(f"{switching}: the longest search", LIMIT_SECONDS, " s", max(seconds))


def _beside_tacos(report: Report, folder: Path, program: str | None) -> None:
    mesh = resolve(f"mesh:{TACOS_SIDE}x{TACOS_SIDE}")
    theirs = _tacos_seconds(program, mesh.ranks) if program else None
    report.table(f"Allgather on {mesh}, {STORED}", "given as".rjust(20), "steps", "bound", "s", "TACOS, s")
    for how, given in (("its name", mesh.name), ("a shuffled edge list", _shuffled(mesh, folder))):
        runs = [_synthesized("allgather", given, STORED, 1) for _ in range(ROUNDS)]
        ours = statistics.median(found.seconds for found in runs)
        report.row(how, runs[0].steps, runs[0].lower_bound, ours, theirs or "not compared")
        report.target(f"{mesh} as {how}: steps above the bound", 0, "", max(found.gap for found in runs))
        note = "" if theirs else "not compared: set HOPLAB_TACOS, and leave out --quick"
        report.target(f"{mesh} as {how}: time against TACOS", 0.1, "×", theirs and ours / theirs, note)


def _tacos_seconds(program: str, ranks: int) -> float:
    """By its own timer, which like ours leaves out the start of the process."""
    try:
        told = subprocess.run([program], capture_output=True, text=True, timeout=600, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise HoplabError(f"cannot run HOPLAB_TACOS: {error}") from None
    solved = re.search(r"Time to solve: ([\d.]+) ms", told)
    if not (solved and f"NPUs count: {ranks}\n" in told and f"Chunks count: {ranks}\n" in told):
        raise HoplabError(f"{program} solved another problem. Build it for {ranks} NPUs with one chunk each.")
    return float(solved[1]) / 1e3


def _large(report: Report, folder: Path) -> None:
    mesh = resolve(f"mesh:{LARGE_SIDE}x{LARGE_SIDE}")
    report.table(
        f"Allgather on {mesh}, in a process of its own", "given as".rjust(20), "steps", "gap", "s", "GB"
    )
    for how, given in (("its name", mesh.name), ("a shuffled edge list", _shuffled(mesh, folder))):
        started = time.monotonic()
        child = subprocess.run(
            [sys.executable, "-c", LARGE, given], capture_output=True, text=True, timeout=600
        )
        seconds = time.monotonic() - started
        if child.returncode:
            raise HoplabError(f"the allgather on {mesh} failed: {child.stderr[-500:]}")
        steps, gap, peak_bytes = map(int, child.stdout.split())
        report.row(how, steps, gap, seconds, peak_bytes / 1e9)
        report.target(f"{mesh} as {how}: steps above the bound", int(given != mesh.name), "", gap)
        report.target(f"{mesh} as {how}: time", LIMIT_SECONDS, " s", seconds)
        report.target(f"{mesh} as {how}: memory", 2, " GB", peak_bytes / 1e9)


def _synthesized(operation: str, topology: str | Topology, switching: str, chunks: int) -> Synthesized:
    return synthesize(
        operation, topology, switching=switching, chunks=chunks, budget=BUDGET_SECONDS, progress=False
    )


def _dgx1() -> Topology:
    links = SINGLE_NVLINKS + 2 * DOUBLE_NVLINKS
    return Graph("DGX-1", 8, 0, links + [(far, near) for near, far in links])


def _shuffled(topology: Topology, folder: Path) -> str:
    number, listed = np.random.default_rng(0).permutation(topology.ranks), topology.channel_list()
    channels = zip(number[listed.source], number[listed.target], listed.width, strict=True)
    path = folder / "shuffled.edges"
    path.write_text("".join(f"{source} -> {target}\n" * width for source, target, width in channels))
    return str(path)
