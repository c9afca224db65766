"""What ranks do: start operations as their needs are met, match messages, and share out ports and the CPU."""

from hoplab.native.jit import inner
from hoplab.predict.core.containers import NONE, dequeue, enqueue
from hoplab.predict.core.events import What, post
from hoplab.predict.core.state import SCRAMBLE, Contention, State
from hoplab.predict.core.wire import billed_bytes, costs_of
from hoplab.schedule.program import Op


@inner
def wake(sim: State, index: int) -> None:
    """Dispatch a rank after the events that are already due, so that it sees all of them."""
    rank = sim.rank.at(index)
    if not rank.woken and (rank.sends != NONE or rank.arrivals != NONE or rank.computations != NONE):
        rank.woken = 1
        post(sim, sim.now_ns, What.DISPATCH, index)


@inner
def deliver(sim: State, send: int) -> None:
    """Meet one condition of a message's delivery. The last one completes its receive."""
    sim.pending[send] -= 1
    if not sim.pending[send]:
        sim.ticket[sim.match[send]] = sim.ticket[send]
        post(sim, sim.now_ns, What.COMPLETE, sim.match[send])


@inner
def _match(sim: State, op: int) -> None:
    """Pair a send or a receive with the oldest one that waits for it, or else leave it waiting."""
    owner, peer, tag = sim.owner[op], sim.peer[op], sim.tag[op]
    sending = sim.kind[op] == Op.SEND
    source, target = (owner, peer) if sending else (peer, owner)
    place = 2 * (target + (((source - target) * SCRAMBLE + tag) * SCRAMBLE >> 32) & sim.match_mask)
    mine, theirs = (place, place + 1) if sending else (place + 1, place)
    last = previous = sim.unmatched[theirs]
    while previous != NONE:
        other = sim.match[previous]
        if sim.owner[other] == peer and sim.peer[other] == owner and sim.tag[other] == tag:
            sim.unmatched[theirs] = dequeue(sim.match, last, previous)
            send, receive = (op, other) if sending else (other, op)
            sim.match[send] = receive
            deliver(sim, send)
            return
        previous = NONE if other == last else other
        sim.effort -= 1
    sim.unmatched[mine] = enqueue(sim.match, sim.unmatched[mine], op)


@inner
def _computing_ns(sim: State, op: int) -> float:
    if sim.kind[op] == Op.COPY:
        return 0.0
    return sim.amount[op] * (sim.reduce_byte_ns if sim.kind[op] == Op.REDUCE else 1.0)


@inner
def satisfy(sim: State, op: int) -> None:
    """Meet one of an operation's needs. The last one starts it."""
    sim.effort -= 1
    sim.pending[op] -= 1
    if sim.pending[op]:
        return
    kind, rank = sim.kind[op], sim.rank.at(sim.owner[op])
    if kind == Op.SEND:
        sim.pending[op] = 3  # A receive is posted; the receiver has taken it in; its last byte has come.
        rank.sends = enqueue(sim.behind, rank.sends, op)
    if kind <= Op.RECV:
        _match(sim, op)
    elif _computing_ns(sim, op):
        rank.computations = enqueue(sim.behind, rank.computations, op)
    else:
        post(sim, sim.now_ns, What.COMPLETE, op)
    wake(sim, sim.owner[op])


@inner
def _receiving_cpu_ns(sim: State, send: int) -> float:
    costs = costs_of(sim, send)
    return costs.overhead_ns + billed_bytes(sim, costs, send) * costs.receive_byte_ns


@inner
def _older(sim: State, op: int, other: int) -> int:
    return op if other == NONE or sim.ticket[op] < sim.ticket[other] else other


@inner
def dispatch(sim: State, index: int) -> None:
    """Start all that a rank has the ports and the CPU for, oldest first."""
    rank, now = sim.rank.at(index), sim.now_ns
    rank.woken = 0
    while True:
        sim.effort -= 1
        send = sim.behind[rank.sends] if rank.sends != NONE and rank.sending < sim.ports else NONE
        arrival = sim.behind[rank.arrivals] if rank.arrivals != NONE and rank.receiving < sim.ports else NONE
        op = sim.behind[rank.computations] if rank.computations != NONE and not rank.cpu_busy else NONE
        if send != NONE and not (rank.cpu_busy and costs_of(sim, send).overhead_ns):
            op = _older(sim, send, op)
        if arrival != NONE and not (rank.cpu_busy and _receiving_cpu_ns(sim, arrival)):
            op = _older(sim, arrival, op)

        if op == NONE:
            return
        # What an operation causes, be it an arrival or a dependent, is as old as that operation's start.
        sim.tickets += 1
        sim.ticket[op] = sim.tickets
        if op == send:
            rank.sends = dequeue(sim.behind, rank.sends, rank.sends)
            rank.sending += 1
            costs = costs_of(sim, op)
            cpu_ns = costs.overhead_ns
            post(sim, now, What.REQUEST if sim.contention == Contention.EXCLUSIVE else What.DEPART, op)
            if costs.buffered:
                post(sim, now, What.COMPLETE, op)
        elif op == arrival:
            rank.arrivals = dequeue(sim.behind, rank.arrivals, rank.arrivals)
            rank.receiving += 1
            costs, cpu_ns = costs_of(sim, op), _receiving_cpu_ns(sim, op)
            last_byte_ns = now + costs.startup_ns + billed_bytes(sim, costs, op) * costs.byte_ns
            post(sim, last_byte_ns + costs.gap_ns, What.RECEIVED, index)
            post(sim, last_byte_ns + costs.overhead_ns, What.DELIVER, op)
        else:
            rank.computations = dequeue(sim.behind, rank.computations, rank.computations)
            cpu_ns = _computing_ns(sim, op)
            post(sim, now + cpu_ns, What.COMPLETE, op)
        if cpu_ns:
            rank.cpu_busy = 1
            post(sim, now + cpu_ns, What.CPU_FREE, index)


@inner
def complete(sim: State, op: int) -> None:
    sim.done[op] = 1
    sim.completed += 1
    sim.finish_ns[sim.owner[op]] = sim.now_ns
    for edge in range(sim.dependent_start[op], sim.dependent_start[op + 1]):
        sim.ticket[sim.dependents[edge]] = sim.ticket[op]
        satisfy(sim, sim.dependents[edge])
