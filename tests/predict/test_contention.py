from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest

from hoplab import topology
from hoplab.algorithms.registry import build
from hoplab.predict import CONTENTIONS, networks, simulate, simulation
from hoplab.predict.core import loop
from hoplab.predict.core.layout import Layout
from hoplab.predict.core.state import Contention
from hoplab.schedule.program import lower
from tests.predict.programs import compute, messages, program, recv, send

WIRE = "hockney:alpha=0,beta=1us"  # A byte a microsecond, so that sizes read as times.


def fair_rates(routes):
    """Progressive filling from scratch."""
    rates, room = {}, {channel: 1.0 for route in routes.values() for channel in route}
    while len(rates) < len(routes):
        users = Counter(channel for flow, route in routes.items() if flow not in rates for channel in route)
        share, tightest = min((room[channel] / count, channel) for channel, count in users.items())
        for flow, route in routes.items():
            if flow not in rates and tightest in route:
                rates[flow] = share
                for channel in route:
                    room[channel] -= share
    return rates


def fluid_ends(net, flows):
    """When each of (source, target, size, start) ends, with all rates found again at every change."""
    now, ends, left = 0.0, {}, {index: float(flow[2]) for index, flow in enumerate(flows)}
    while left:
        rates = fair_rates({i: list(pairwise(net.route(*flows[i][:2]))) for i in left if flows[i][3] <= now})
        starts = [flow[3] for flow in flows if flow[3] > now]
        then = min([now + left[i] / rate for i, rate in rates.items()] + starts)
        for index, rate in rates.items():
            left[index] -= rate * (then - now)
            if left[index] < 1e-9:
                ends[index] = then
                del left[index]
        now = then
    return [ends[index] for index in range(len(flows))]


@pytest.mark.parametrize("spec", ["ring:24", "mesh:6x6", "torus:3x3x4", "fattree:arity=2,levels=5", "full:4"])
@pytest.mark.parametrize("spread", [3, 1000])  # With a small one, many rates and times are tied.
def test_shared_links_match_max_min_rates_found_from_scratch(spec, spread):
    net, random = topology.resolve(spec), np.random.default_rng(spread)
    for _ in range(8):
        flows, lists = [], [[] for _ in range(net.ranks)]
        for source in range(net.ranks):
            start = int(random.integers(spread))
            lists[source].append(compute(1000 * start))
            for _ in range(random.integers(1, 4)):
                target = (source + int(random.integers(1, net.ranks))) % net.ranks
                size = int(random.integers(1, spread + 1))
                flows.append((source, target, size, start))
                lists[source].append(send(target, size, 0))
        expected = np.zeros(net.ranks)
        np.maximum.at(expected, [flow[0] for flow in flows], fluid_ends(net, flows))
        found = simulate(program(*lists), net, WIRE, ports="all").rank_time_us
        np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("contention", "expected"),
    [("none", [10, 30, 10, 30]), ("shared", [20, 40, 20, 40]), ("exclusive", [10, 40, 10, 40])],
)
def test_two_messages_that_meet_on_a_channel(contention, expected):
    crossing = messages(4, (0, 2, 10), (1, 3, 30))
    assert simulate(crossing, "mesh:4", WIRE, contention=contention).rank_time_us.tolist() == expected


@pytest.mark.parametrize("contention", CONTENTIONS)
def test_opposite_directions_do_not_contend(contention):
    assert simulate(messages(4, (0, 3, 10), (3, 0, 10)), "mesh:4", WIRE, contention=contention).time_us == 10


def test_a_wormhole_holds_its_path_through_its_start_up():
    crossing, network = messages(4, (0, 2, 10), (1, 3, 10)), "hockney:alpha=5us,beta=1us"
    assert simulate(crossing, "mesh:4", network, contention="exclusive").time_us == 30
    assert simulate(crossing, "mesh:4", network, contention="shared").time_us == 25


def test_wormholes_that_chase_each_other_round_a_ring_do_not_deadlock():
    chase = messages(6, *((rank, (rank + 2) % 6, 10) for rank in range(6)))
    assert simulate(chase, "ring", WIRE, contention="exclusive").time_us == 20


@pytest.mark.parametrize("contention", ["shared", "exclusive"])
def test_a_path_of_its_own_takes_a_message_round_a_busy_channel(contention):
    def time_us(path):
        lists = [send(1, 10), send(1, 10, path=path)], [recv(0), recv(0)], [], []
        return simulate(program(*lists), "ring", WIRE, contention=contention, ports=2).time_us

    assert (time_us(()), time_us((0, 3, 2, 1))) == (20, 10)


@pytest.mark.parametrize("contention", ["shared", "exclusive"])
@pytest.mark.parametrize("network", ["hockney", "loggp:L=2.5us,o=1.5us,g=1us,G=6ns"])
def test_contention_costs_nothing_where_no_channel_is_shared(contention, network):
    doubling = lower(build("allreduce", "recursive_doubling", 16), 4096)
    alone = simulate(doubling, "full", network, contention="none").time_us
    assert simulate(doubling, "hypercube", network, contention=contention).time_us == pytest.approx(alone)
    assert simulate(doubling, "ring", network, contention=contention).time_us > alone


@pytest.mark.parametrize("contention", CONTENTIONS)
def test_the_result_does_not_depend_on_where_the_loop_pauses(contention, monkeypatch):
    alltoall = lower(build("alltoall", "pairwise", 20), 5000)
    whole = simulate(alltoall, "mesh", contention=contention).rank_time_us
    monkeypatch.setattr(simulation, "EFFORT", 3)
    assert simulate(alltoall, "mesh", contention=contention).rank_time_us.tolist() == whole.tolist()


@pytest.mark.parametrize("contention", CONTENTIONS)
def test_messages_too_short_to_move_the_clock_are_delivered(contention):
    late = [compute(10**17), send(2, 1, 0), send(2, 0, 0), send(2, 1, 1)]
    lists = late, late, [recv(source) for source in (0, 0, 0, 1, 1, 1)]
    found = simulate(program(*lists), "mesh:3", "hockney:alpha=0,beta=1ps", contention=contention, ports=2)
    assert found.time_us == pytest.approx(1e14)


@pytest.mark.parametrize("contention", Contention)
@pytest.mark.parametrize("network", ["hockney", "hockney:alpha=0,beta=0", "loggp:L=90us,o=1us,g=0,G=1ns"])
def test_the_memory_set_aside_is_never_exceeded(contention, network):
    random = np.random.default_rng(0)
    for spec, ports in product(["mesh:4x5", "ring:9", "fattree:arity=2,levels=3", "full:3"], [1, 2, 200]):
        net = topology.resolve(spec)
        transfers = random.integers(0, [net.ranks, net.ranks, 3000], (200, 3))
        for traffic in (
            messages(net.ranks, *transfers),
            lower(build("alltoall", "pairwise", net.ranks), 5000),
        ):
            memory = Layout(traffic, net, networks.resolve(network), contention, ports)
            loop.prepare(memory.state)
            assert not loop.advance(memory.state, 10**9)
            assert memory.state.completed == len(traffic)
            for name in ("events", "flows", "claims", "links"):
                room = memory.arrays[name]
                assert getattr(memory.state, name).fresh <= room.ctypes.data + room.nbytes
