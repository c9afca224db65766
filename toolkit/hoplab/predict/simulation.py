"""Predicting a time: by simulating a program, or from a formula."""

import threading
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from hoplab import topology as topologies
from hoplab.errors import StoppedError, UsageError, unknown_name
from hoplab.predict import checks, networks
from hoplab.predict.networks import DEFAULT_NETWORK, Network
from hoplab.schedule.cost import Cost
from hoplab.schedule.program import Program
from hoplab.topology import Topology

CONTENTIONS = ("none", "shared", "exclusive")
EFFORT = 200_000  # Steps between looks at Stop and Ctrl-C: a few milliseconds.


@dataclass(frozen=True, eq=False)
class Simulation:
    time_us: float  # When the last rank finishes.
    rank_time_us: np.ndarray


def simulate(
    program: Program,
    topology: str | Topology = "full",
    network: str | Network = DEFAULT_NETWORK,
    *,
    contention: str = "shared",
    ports: int | str = 1,
    stop: threading.Event | None = None,
) -> Simulation:
    """Run a program in simulated time. The same arguments always give the same result.

    Parameters
    ----------
    contention
        "none": messages never meet on a channel. "shared": they share it, max-min fairly.
        "exclusive": a message holds its whole path.
    ports
        How many messages a rank can send at once, and how many it can receive; or "all".
    stop
        Setting it, from any thread, raises StoppedError.

    Raises
    ------
    DeadlockError
        If the program cannot finish.
    UnsupportedError
        If the topology cannot have the program's ranks, or memory would not suffice.
    """
    topology, network = topologies.resolve(topology, program.ranks), networks.resolve(network)
    if contention not in CONTENTIONS:
        raise unknown_name("contention", contention, CONTENTIONS)
    ports = _count_ports(ports, len(program))
    checks.check(program, topology)
    if ports == 1 and topology.diameter <= 1 and not len(program.path_nodes):
        contention = "none"  # A channel serves one sender, who sends one message at a time.

    from hoplab.predict.core import layout, loop, state  # Only now, as numba is slow to import.

    memory = layout.Layout(program, topology, network, state.Contention[contention.upper()], ports)
    loop.prepare(memory.state)
    while True:
        if stop is not None and stop.is_set():
            raise StoppedError("the simulation was stopped.")
        if not loop.advance(memory.state, EFFORT):
            break
    if memory.state.completed < len(program):
        raise checks.deadlock(program, memory.arrays["done"] > 0, memory.arrays["pending"] == 0)
    rank_time_us = memory.arrays["finish_ns"] / 1e3
    return Simulation(float(rank_time_us.max()), rank_time_us)


def model_time_us(cost: Cost, network: str | Network = DEFAULT_NETWORK) -> float:
    """A cost's rounds, each as one message of the mean size alone on one hop, and then its reductions."""
    network = networks.resolve(network)
    size_bytes = cost.bytes / cost.rounds if cost.rounds else 0
    round_ns = network.regime(size_bytes).alone_ns(size_bytes) + network.hop_ns
    return (cost.rounds * round_ns + cost.reduced * network.reduce_byte_ns) / 1e3


def _count_ports(ports: int | str, operations: int) -> int:
    if ports == "all":
        return operations
    if isinstance(ports, str) and ports.isdecimal():
        ports = int(ports)
    if isinstance(ports, bool) or not isinstance(ports, Integral) or int(ports) < 1:
        raise UsageError(f"cannot give a rank {ports!r} ports. Use a whole number from 1, or 'all'.")
    return min(int(ports), operations)
