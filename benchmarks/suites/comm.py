"""`comm` on two pinned ranks, beside C on MPICH and Open MPI, mpi4py, and the machine's limits."""

import math
import statistics
from collections.abc import Mapping, Sequence

from benchmarks.arena import open_arena
from benchmarks.entry import Entry
from benchmarks.options import Options
from benchmarks.pairing import ENOUGH_ROUNDS, Paired
from benchmarks.peers.launch import C_PEERS, PEERS, versions
from benchmarks.report import Report
from hoplab.kernels.cases import BUFFERS, OPERATIONS, Case
from hoplab.units import format_size, parse_size

SIZES = [parse_size(size) for size in "8 64 256 1K 4K 16K 64K 256K 1M 4M 16M".split()]  # noqa: SIM905
QUICK_SIZES = [parse_size(size) for size in ("8", "1K", "64K", "1M", "16M")]
JUDGED = ("pingpong", "allreduce")  # Other operations can be asked for, and are only shown.
COLUMNS = (*BUFFERS, *PEERS, "memcpy")

Point = tuple[str, int]


def run(options: Options, report: Report) -> None:
    results: dict[Point, Paired] = {}
    with open_arena(2, list(PEERS)) as arena:
        for operation in options.choose_operations(JUDGED):
            title = f"{operation}, 2 ranks: µs, and ratios to the faster C MPI ({versions()})"
            report.table(title, "size", *COLUMNS, "crossing", "shared ×", "private ×", "rounds")
            for size in options.choose_sizes(SIZES, QUICK_SIZES) if OPERATIONS[operation].sized else [0]:
                results[operation, size] = paired = arena.race(_entries(operation, size))
                times = [paired.median_us(name) if name in paired.times_us else math.nan for name in COLUMNS]
                ratios = [paired.ratio(buffers, C_PEERS) for buffers in BUFFERS]
                report.row(format_size(size), *times, paired.crossing_ns / 1000, *ratios, paired.rounds)
    judge(results, report)


def _entries(operation: str, size: int) -> dict[str, Entry]:
    case = Case(operation, size)
    peers = PEERS if operation in JUDGED else C_PEERS
    return {
        **{buffers: Entry(Case(operation, size, buffers=buffers)) for buffers in BUFFERS},
        **{peer: Entry(case, peer) for peer in peers},
        "memcpy": Entry(case, C_PEERS[0], memcpy=True),
    }


def judge(results: Mapping[Point, Paired], report: Report) -> None:
    def ratios(buffers: str, operations: Sequence[str], smallest: str, largest: str) -> dict[Point, float]:
        return {
            (operation, size): paired.ratio(buffers, C_PEERS)
            for (operation, size), paired in results.items()
            if operation in operations and parse_size(smallest) <= size <= parse_size(largest)
        }

    allreduce = ratios("shared", ["allreduce"], "8", "16M")
    _target(report, "ping-pong, 8 B to 64 KiB, worst", 0.8, ratios("shared", ["pingpong"], "8", "64K"))
    _target(report, "ping-pong, 1 to 16 MiB, worst", 1.0, ratios("shared", ["pingpong"], "1M", "16M"))
    _target(report, "allreduce, geometric mean", 0.7, allreduce, mean=True)
    _target(report, "allreduce, worst", 1.0, allreduce)
    _target(report, "private buffers, worst", 1.1, ratios("private", JUDGED, "8", "16M"))


def _target(
    report: Report, what: str, limit: float, ratios: Mapping[Point, float], mean: bool = False
) -> None:
    if not ratios:
        return
    if unsettled := [point for point, ratio in ratios.items() if math.isnan(ratio)]:
        report.target(what, limit, "×", None, f"under {ENOUGH_ROUNDS} quiet rounds at {_name(unsettled[0])}")
    elif mean:
        report.target(what, limit, "×", statistics.geometric_mean(ratios.values()), f"sizes: {len(ratios)}")
    else:
        worst = max(ratios, key=ratios.__getitem__)
        report.target(what, limit, "×", ratios[worst], f"at {_name(worst)}")


def _name(point: Point) -> str:
    return f"{point[0]} {format_size(point[1])}"
