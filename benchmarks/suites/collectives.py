"""Six collectives with `auto` and shared buffers: 2, 8 and 16 ranks on 2 cores, beside C MPI."""

import contextlib
import math
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.arena import open_arena
from benchmarks.entry import Entry
from benchmarks.options import Options
from benchmarks.pairing import ENOUGH_ROUNDS
from benchmarks.peers.launch import C_PEERS, versions
from benchmarks.report import Report
from hoplab.algorithms import table
from hoplab.kernels.cases import OPERATIONS, Case
from hoplab.units import format_size, parse_size

JUDGED = ("barrier", "bcast", "allgather", "alltoall", "reduce", "allreduce")
CORES = 2
# For each rank count: the peers, the sizes, and the quick sizes. MPICH only spins, so with more ranks than
# cores it takes milliseconds a call and is no rival.
RACES = {
    2: (C_PEERS, "8 128 1K 4K 16K 64K 256K 2M 16M", "8 16K 1M"),
    8: (["Open MPI"], "8 1K 16K 256K", "8 16K"),
    16: (["Open MPI"], "8 1K 64K", "8"),
}

Ratios = dict[str, float]


def run(options: Options, report: Report) -> None:
    table.use(())  # The targets are for `auto` as it comes, whatever this user has tuned.
    for ranks, (peers, full, quick) in RACES.items():
        sizes = options.choose_sizes(*([parse_size(size) for size in text.split()] for text in (full, quick)))
        with _on_few_cores():
            ratios = _race(ranks, peers, options.choose_operations(JUDGED), sizes, report)
        judge(ranks, ratios, report)


@contextlib.contextmanager
def _on_few_cores() -> Iterator[None]:
    """Engines and peers inherit the cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:CORES])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _race(
    ranks: int, peers: Sequence[str], operations: Sequence[str], sizes: Sequence[int], report: Report
) -> Ratios:
    ratios = {}
    with open_arena(ranks, peers) as arena:
        title = f"{ranks} ranks on {CORES} cores: µs, and the ratio to the faster peer ({versions()})"
        report.table(title, "operation", "size", "hoplab", *peers, "×", "rounds")
        for operation in operations:
            for size in sizes if OPERATIONS[operation].sized else [0]:
                case = Case(operation, size)
                paired = arena.race({"hoplab": Entry(case), **{peer: Entry(case, peer) for peer in peers}})
                ratios[f"{operation} {format_size(size)}"] = ratio = paired.ratio("hoplab", peers)
                times = map(paired.median_us, ("hoplab", *peers))
                report.row(operation, format_size(size), *times, ratio, paired.rounds)
    return ratios


def judge(ranks: int, ratios: Mapping[str, float], report: Report) -> None:
    what = f"collectives, {ranks} ranks"
    limits = {"geometric mean": 0.6, "worst": 1.1} if ranks <= CORES else {"worst": 1.0}
    unsettled = [point for point, ratio in ratios.items() if math.isnan(ratio)]
    for name, limit in limits.items():
        if unsettled:
            value, note = None, f"under {ENOUGH_ROUNDS} quiet rounds at {unsettled[0]}"
        elif name == "worst":
            value, note = max((ratio, f"{point}, of {len(ratios)} points") for point, ratio in ratios.items())
        else:
            value, note = statistics.geometric_mean(ratios.values()), f"over {len(ratios)} points"
        report.target(f"{what}, {name}", limit, "×", value, note)
