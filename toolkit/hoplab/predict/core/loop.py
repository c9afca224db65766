"""The event loop, which is the same for every network, topology and kind of contention."""

from hoplab.native.jit import inner, jit
from hoplab.predict.core.containers import NEVER, NONE, enqueue, give_back, least_key
from hoplab.predict.core.events import What, next_batch, post
from hoplab.predict.core.exclusive import hand_over
from hoplab.predict.core.legs import move, start_strangers
from hoplab.predict.core.matching import announce, deliver, is_buffered
from hoplab.predict.core.ranks import dispatch, satisfy, tell_dependents, wake
from hoplab.predict.core.shared import leave, repair
from hoplab.predict.core.state import Contention, Flow, State
from hoplab.predict.core.wire import close_flow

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
            sim.dependents[sim.dependent_start[need]] = ~op if sim.start_only and sim.start_only[edge] else op
    if sim.strangers:
        start_strangers(sim)


@inner
def _handle(sim: State, what: int, subject: int) -> None:
    if what >= What.REQUEST:
        move(sim, what, subject)
        return
    sim.busy -= 1
    if what == What.DISPATCH:
        dispatch(sim, subject)
    elif what in (What.COMPLETE.value, What.STARTED.value):
        tell_dependents(sim, subject, what == What.COMPLETE)
    elif what == What.DELIVER:
        deliver(sim, subject)
    elif what == What.ANNOUNCE:
        announce(sim, subject)
    else:
        wake(sim, _update_rank(sim, what, subject))


@inner
def _update_rank(sim: State, what: int, subject: int) -> int:
    """Give a rank something to do, or the means to do it. Returns that rank."""
    index = subject
    if what == What.CPU_FREE:
        sim.rank.at(index).cpu_busy = 0
        sim.finish_ns[index] = sim.now_ns
        if sim.marks:
            sim.latest = sim.freer[index] = sim.cpu_holder[index]
    elif what == What.SENT:
        index = sim.owner[subject]
        sim.rank.at(index).sending -= 1
        if not is_buffered(sim, subject):
            post(sim, sim.now_ns, What.COMPLETE, subject)
        if sim.marks:
            sim.freer[index], sim.marks.at(subject).end_ns = subject, sim.now_ns
    elif what == What.CLEARED:
        index = sim.owner[subject]
        sim.rank.at(index).sends = enqueue(sim.behind, sim.rank.at(index).sends, subject)
    elif what == What.ARRIVE:
        index = sim.peer[subject]
        sim.rank.at(index).arrivals = enqueue(sim.behind, sim.rank.at(index).arrivals, subject)
    else:
        if sim.port_freed_ns and sim.rank.at(index).receiving == sim.ports:
            sim.port_freed_ns[index] = sim.now_ns
        sim.rank.at(index).receiving -= 1
    return index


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
            satisfy(sim, sim.release_order[sim.released] if sim.release_order else sim.released, sim.latest)
            sim.released += 1
        elif sim.completed == sim.released < sim.operations:
            sim.phase += 1
        elif least_key(sim.draining) <= sim.now_ns * SAME_TIME and not _first_flow(sim).changed:
            flow = _first_flow(sim)  # However short, a new flow first waits for its rate.
            post(sim, sim.now_ns, What.DRAINED, flow.subject)
            claims = close_flow(sim, flow)
            if sim.contention == Contention.SHARED:
                leave(sim, claims)
            else:
                hand_over(sim, claims)
        elif least_key(sim.calendar) <= sim.now_ns:
            sim.due = next_batch(sim)
        elif sim.stale or sim.changed:  # Only now, so that all changes at one instant share one repair.
            sim.solving = 1
        elif sim.busy:
            event_ns, drain_ns = least_key(sim.calendar), least_key(sim.draining)
            sim.now_ns = event_ns if event_ns < drain_ns else drain_ns
            if sim.now_ns == NEVER:  # The clock has overflowed.
                return False
        else:
            return False
    return True
