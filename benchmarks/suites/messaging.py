"""Ping-pong in `am`, `bip`, `fm` and `gm`, beside `comm` and C on MPICH and Open MPI."""

import math

from benchmarks.arena import open_arena
from benchmarks.entry import Entry
from benchmarks.options import Options
from benchmarks.pairing import ENOUGH_ROUNDS
from benchmarks.peers.launch import C_PEERS, versions
from benchmarks.report import Report
from hoplab.kernels.cases import Case
from hoplab.units import format_size

APIS = ("am", "bip", "fm", "gm")
SHORT, LONG = 8, 1 << 20
# At each size: against whom, and the largest ratio of times. 70% of a bandwidth is 1/0.7 of its time.
TARGETS = {SHORT: ("the faster C MPI", C_PEERS, 1.0), LONG: ("comm", ("comm",), 1 / 0.7)}


def run(options: Options, report: Report) -> None:
    with open_arena(2, list(C_PEERS)) as arena:
        report.table(
            f"pingpong, 2 ranks: µs ({versions()})", "size", *APIS, "comm", *C_PEERS, "crossing", "rounds"
        )
        for size in options.choose_sizes([SHORT, 1 << 10, 1 << 16, LONG], list(TARGETS)):
            entries = {api: Entry(Case("pingpong", size, api=api)) for api in (*APIS, "comm")}
            entries |= {peer: Entry(Case("pingpong", size), peer) for peer in C_PEERS}
            paired = arena.race(entries)
            report.row(
                format_size(size), *map(paired.median_us, entries), paired.crossing_ns / 1000, paired.rounds
            )
            for api in APIS if size in TARGETS else ():
                rival, peers, limit = TARGETS[size]
                what, ratio = f"{api} at {format_size(size)}, against {rival}", paired.ratio(api, peers)
                if math.isnan(ratio):
                    report.target(what, round(limit, 2), "×", None, f"under {ENOUGH_ROUNDS} quiet rounds")
                else:
                    report.target(what, round(limit, 2), "×", ratio)
