"""The event loop, which is the same for every network, topology and kind of contention."""

from hoplab.native.jit import inner, jit
from hoplab.predict.core.containers import NEVER, NONE, enqueue, give_back, least_key
from hoplab.predict.core.events import What, next_batch, post
from hoplab.predict.core.exclusive import hand_over, request_path
from hoplab.predict.core.ranks import complete, deliver, dispatch, satisfy, wake
from hoplab.predict.core.shared import join, leave, repair
from hoplab.predict.core.state import Contention, Flow, State
from hoplab.predict.core.wire import billed_bytes, close_flow, costs_of, open_flow, trace_route

SAME_TIME = 1 + 1e-13  # Flows that end together but for rounding do so in one repair of the rates.


@jit
def prepare(sim: State) -> None:
    """Turn each operation's needs round, into its dependents."""
    for index in range(sim.ranks):
        rank = sim.rank.at(index)
        rank.sends = rank.arrivals = rank.computations = NONE
        for op in range(sim.rank_start[index], sim.rank_start[index + 1]):
            sim.owner[op] = index
            sim.pending[op] = sim.need_start[op + 1] - sim.need_start[op] + 1  # One more, for its release.
    for edge in range(sim.need_start[sim.operations]):
        sim.dependent_start[sim.needs[edge]] += 1
    for op in range(sim.operations):
        sim.dependent_start[op + 1] += sim.dependent_start[op]
    for op in range(sim.operations - 1, -1, -1):
        for edge in range(sim.need_start[op], sim.need_start[op + 1]):
            need = sim.needs[edge]
            sim.dependent_start[need] -= 1
            sim.dependents[sim.dependent_start[need]] = op


@inner
def _move_message(sim: State, what: int, send: int) -> None:
    """Take a message through one stage of its way, from its sender's port to its receiver's."""
    now, costs = sim.now_ns, costs_of(sim, send)
    wire_ns = billed_bytes(sim, costs, send) * costs.byte_ns
    hops = trace_route(sim, send) if sim.hop_ns or what == What.ENTER else 0
    flight_ns = costs.overhead_ns + costs.latency_ns + hops * sim.hop_ns
    if what == What.DEPART:
        post(sim, now + flight_ns, What.ARRIVE, send)
        if sim.contention == Contention.SHARED and wire_ns:
            post(sim, now + costs.startup_ns, What.ENTER, send)
        elif sim.contention != Contention.EXCLUSIVE:
            post(sim, now + costs.startup_ns + wire_ns, What.DRAINED, send)
    elif what == What.ENTER:
        join(sim, open_flow(sim, send, hops, now + wire_ns))
    elif what == What.DRAINED:
        post(sim, now + costs.gap_ns, What.SENT, send)
        post(sim, now + flight_ns + costs.overhead_ns, What.DELIVER, send)


@inner
def _handle(sim: State, what: int, subject: int) -> None:
    if what == What.DISPATCH:
        dispatch(sim, subject)
    elif what == What.COMPLETE:
        complete(sim, subject)
    elif what == What.DELIVER:
        deliver(sim, subject)
    elif what == What.CPU_FREE:
        sim.rank.at(subject).cpu_busy = 0
        sim.finish_ns[subject] = sim.now_ns
        wake(sim, subject)
    elif what == What.SENT:
        sim.rank.at(sim.owner[subject]).sending -= 1
        if not costs_of(sim, subject).buffered:
            post(sim, sim.now_ns, What.COMPLETE, subject)
        wake(sim, sim.owner[subject])
    elif what == What.ARRIVE:
        rank = sim.rank.at(sim.peer[subject])
        rank.arrivals = enqueue(sim.behind, rank.arrivals, subject)
        wake(sim, sim.peer[subject])
    elif what == What.RECEIVED:
        sim.rank.at(subject).receiving -= 1
        wake(sim, subject)
    elif what == What.REQUEST:
        request_path(sim, subject)
    else:
        _move_message(sim, what, subject)


@inner
def _first_flow(sim: State) -> Flow:
    return Flow(sim.draining.entries.at(1).item.address)


@jit
def advance(sim: State, effort: int) -> bool:
    """Simulate for about `effort` small steps. True if there is more to do."""
    sim.effort = effort
    while sim.effort > 0:
        sim.effort -= 1
        event = sim.due
        if event:
            sim.due, what, subject = event.next, event.what, event.subject
            give_back(sim.events, event.address)
            _handle(sim, what, subject)
        elif sim.solving:
            sim.solving = repair(sim)
        elif sim.released < sim.phase_end[sim.phase]:
            satisfy(sim, sim.release_order[sim.released] if sim.release_order else sim.released)
            sim.released += 1
        elif sim.completed == sim.released < sim.operations:
            sim.phase += 1
        elif least_key(sim.draining) <= sim.now_ns * SAME_TIME and not _first_flow(sim).changed:
            flow = _first_flow(sim)  # However short, a new flow first waits for its rate.
            post(sim, sim.now_ns, What.DRAINED, flow.send)
            claims = close_flow(sim, flow)
            if sim.contention == Contention.SHARED:
                leave(sim, claims)
            else:
                hand_over(sim, claims)
        elif least_key(sim.calendar) <= sim.now_ns:
            sim.due = next_batch(sim)
        elif sim.stale or sim.changed:  # Only now, so that all changes at one instant share one repair.
            sim.solving = 1
        else:
            event_ns, drain_ns = least_key(sim.calendar), least_key(sim.draining)
            if event_ns == drain_ns == NEVER:
                return False
            sim.now_ns = event_ns if event_ns < drain_ns else drain_ns
    return True
