"""Sets aside all the memory that a simulation can need, or refuses at once."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hoplab.errors import UnsupportedError
from hoplab.native.structs import Struct
from hoplab.predict.core.columns import Column
from hoplab.predict.core.containers import NEVER, NONE, Entry, Heap, Pool
from hoplab.predict.core.events import BATCH_BITS
from hoplab.predict.core.state import Claim, Contention, Costs, Event, Flow, Link, State
from hoplab.predict.memory import available_bytes
from hoplab.predict.networks import Network
from hoplab.schedule.program import Op, Program
from hoplab.topology.base import Topology
from hoplab.units import format_size

MAX_INDEX = 2**30  # Operations and needs are numbered in 32 bits, and an operation may take two tickets.
MAX_BUCKETS = 2**22  # 32 MB. Each longer chain costs less than the cache misses of a larger table.


@dataclass(frozen=True)
class Peak:
    """Bounds on what is in use at any one time. Compiled code relies on them, and checks none."""

    events: int
    flows: int
    claims: int
    links: int


class Layout:
    """A State, with the arrays that it points into."""

    def __init__(
        self, program: Program, topology: Topology, network: Network, contention: Contention, ports: int
    ) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._structs: list[Struct] = []
        messages = int(np.count_nonzero(program.kind == Op.SEND))
        longest = max(
            topology.diameter, int(np.diff(program.path_start).max()) if len(program.path_nodes) else 0
        )
        peak = _peak(program, topology, contention, messages, min(messages, ports * program.ranks), longest)
        matches = _power_of_two(max(messages, len(program) // 4))
        buckets = _power_of_two(min(peak.links, MAX_BUCKETS))

        operations = len(program)
        pools: dict[str, tuple[type[Struct], int]] = {
            "events": (Event, peak.events),
            "flows": (Flow, peak.flows),
        }
        pools |= {"claims": (Claim, peak.claims), "links": (Link, peak.links)}
        heaps = {"calendar": peak.events, "draining": peak.flows, "filling": peak.links}
        lengths = dict.fromkeys(("owner", "pending", "done", "behind", "ticket", "match"), operations)
        lengths |= {"dependent_start": operations + 1, "dependents": len(program.needs)}
        lengths |= {"rank": program.ranks, "finish_ns": program.ranks, "route": longest + 1}
        lengths |= {"unmatched": 2 * matches, "buckets": buckets, "batches": 2**BATCH_BITS}
        _refuse_excess(
            program,
            sum(count * kind.SIZE for kind, count in pools.values())
            + sum(heaps.values()) * Entry.SIZE
            + sum(count * _class_of(name).SIZE for name, count in lengths.items()),
        )

        self.state = State.allocate(
            operations=operations,
            ranks=program.ranks,
            ports=ports,
            contention=contention,
            rule=topology.rule,
            axes=len(topology.shape),
            match_mask=matches - 1,
            bucket_mask=buckets - 1,
        )
        for name, count in lengths.items():
            self.state.update(**{name: self._zeros(name, _class_of(name), count)})
        for name, (kind, count) in pools.items():
            self._attach(name, Pool.allocate(fresh=self._zeros(name, kind, count), item_bytes=kind.SIZE))
        for name, count in heaps.items():
            self._attach(name, Heap.allocate(entries=self._zeros(name, Entry, count + 1)))
        self.arrays["unmatched"].fill(NONE)
        self._borrow("shape", topology.shape)
        self._load_program(program)
        self._load_network(network)

    def _load_program(self, program: Program) -> None:
        paths = ("path_start", "path_nodes") if len(program.path_nodes) else ()
        for name in ("rank_start", "kind", "peer", "tag", "amount", "need_start", "needs", *paths):
            self._borrow(name, getattr(program, name))
        if program.synchronous and len(program):
            self._borrow("release_order", np.argsort(program.step, kind="stable"))
            self._borrow("phase_end", np.unique(program.step, return_counts=True)[1].cumsum())
        else:
            self._borrow("phase_end", [len(program)])

    def _load_network(self, network: Network) -> None:
        costs = Costs.allocate(len(network.regimes))
        ends = [*(regime.from_bytes for regime in network.regimes[1:]), NEVER]
        for index, (regime, end) in enumerate(zip(network.regimes, ends, strict=True)):
            figures = {name: value for name, value in asdict(regime).items() if name != "from_bytes"}
            costs.at(index).update(until_bytes=end, **figures)
        self._attach("costs", costs)
        self.state.update(reduce_byte_ns=network.reduce_byte_ns, hop_ns=network.hop_ns)

    def _zeros(self, name: str, kind: type[Struct], count: int) -> int:
        """The address of `count` zeroed items. The system supplies their pages only as they are touched."""
        self.arrays[name] = np.zeros(count, kind.DTYPE if issubclass(kind, Column) else (np.uint8, kind.SIZE))
        return self.arrays[name].ctypes.data

    def _borrow(self, name: str, values: Any) -> None:
        self.arrays[name] = np.ascontiguousarray(values, _class_of(name).DTYPE)
        self.state.update(**{name: self.arrays[name].ctypes.data})

    def _attach(self, name: str, struct: Struct) -> None:
        self._structs.append(struct)
        self.state.update(**{name: struct})


def _class_of(field: str) -> Any:
    return State.FIELDS[field].kind.python_class


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _peak(
    program: Program, topology: Topology, contention: Contention, messages: int, active: int, longest: int
) -> Peak:
    """`active` is the most messages that can hold a sender's port together, and so a receiver's."""
    # An operation has one COMPLETE and a message two DELIVERs, one of them after its ARRIVE. A port in use
    # has one event at a time, and a rank a DISPATCH and a CPU_FREE.
    events = len(program) + 2 * messages + 2 * active + 2 * program.ranks
    if contention == Contention.NONE:
        return Peak(events, 0, 0, 0)
    claims = active * longest
    if claims > 4 * len(program):  # Large enough to matter: count the longest routes that there really are.
        hops = _hops(program, topology)
        claims = int(np.partition(hops, messages - active)[messages - active :].sum())
    # A link outlives its last claim until the next repair of the rates, or until it has been handed over.
    links = min(topology.channels, 2 * claims)
    if contention == Contention.EXCLUSIVE:
        claims = min(claims, topology.channels) + longest
    return Peak(events, active, claims, links)


def _hops(program: Program, topology: Topology) -> np.ndarray:
    sends = np.flatnonzero(program.kind == Op.SEND)
    hops = topology.distances(np.searchsorted(program.rank_start, sends, "right") - 1, program.peer[sends])
    if len(program.path_nodes):
        return np.maximum(hops, np.diff(program.path_start)[sends] - 1)
    return hops


def _refuse_excess(program: Program, needed_bytes: int) -> None:
    what = f"simulating {len(program):,} operations on {program.ranks:,} ranks"
    if needed_bytes > (free_bytes := available_bytes()):
        raise UnsupportedError(
            f"{what} may take {format_size(needed_bytes)} of memory, and {format_size(free_bytes)} is free. "
            "Use fewer ranks, an algorithm with fewer or nearer messages, or contention='none'."
        )
    if max(len(program), len(program.needs)) > MAX_INDEX:
        raise UnsupportedError(f"{what} passes the limit of {MAX_INDEX:,} operations. Use fewer ranks.")
