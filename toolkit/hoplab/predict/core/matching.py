"""Pairing sends with receives, eagerly or by rendezvous."""

from hoplab.native.jit import inner, routine
from hoplab.predict.core.containers import NONE, dequeue, enqueue
from hoplab.predict.core.events import What, post
from hoplab.predict.core.state import SCRAMBLE, State
from hoplab.predict.core.wire import costs_of, trace_route
from hoplab.schedule.program import ANY, Op

# A delivery takes a posted receive, for a rendezvous also the envelope's arrival, and then these two:
# the receiver has taken the message in, and its last byte has come.
DATA_CONDITIONS = 2


@inner
def is_rendezvous(sim: State, send: int) -> bool:
    return sim.amount[send] >= sim.rendezvous_bytes


@inner
def is_buffered(sim: State, send: int) -> bool:
    return costs_of(sim, send).buffered != 0 and not is_rendezvous(sim, send)


@inner
def post_envelope(sim: State, what: What, send: int) -> None:
    """An empty message, to the receiver or back. It holds no port or channel."""
    hops = trace_route(sim, send) if sim.hop_ns else 0
    post(sim, sim.now_ns + sim.envelope_ns + hops * sim.hop_ns, what, send)


@inner
def deliver(sim: State, send: int) -> None:
    """Meet one condition of a message's delivery. The last one completes its receive."""
    sim.pending[send] -= 1
    if not sim.pending[send]:
        sim.ticket[sim.match[send]] = sim.ticket[send]
        post(sim, sim.now_ns, What.COMPLETE, sim.match[send])
    elif sim.pending[send] == DATA_CONDITIONS and is_rendezvous(sim, send):
        post_envelope(sim, What.CLEARED, send)


@inner
def announce(sim: State, send: int) -> None:
    if is_rendezvous(sim, send):
        deliver(sim, send)
    if sim.wildcards:
        match(sim, send)


@inner
def _fits(sim: State, send: int, receive: int) -> bool:
    source, tag = sim.peer[receive], sim.tag[receive]
    return (
        sim.peer[send] == sim.owner[receive]
        and (source == sim.owner[send] or source == ANY)
        and (tag == sim.tag[send] or tag == ANY)
    )


@inner
def _record_match(sim: State, send: int, receive: int, receive_is_later: bool) -> None:
    mark = sim.marks.at(send)
    mark.partner, sim.marks.at(receive).partner = receive, send
    if receive_is_later and is_rendezvous(sim, send) and sim.pending[send] == DATA_CONDITIONS + 1:
        mark.start_ns, mark.cause = sim.now_ns, sim.marks.at(receive).cause  # The receive held it up.


@routine
def match(sim: State, op: int) -> None:
    """Pair a send or a receive with the oldest one that waits for it, or else leave it waiting.

    Without wildcards the pairs do not depend on time, so a send is matched as soon as it is ready.
    With them it is matched when its envelope arrives, in one queue for each receiver.
    """
    sending = sim.kind[op] == Op.SEND
    source, target = (sim.owner[op], sim.peer[op]) if sending else (sim.peer[op], sim.owner[op])
    spread = 0 if sim.wildcards else ((source - target) * SCRAMBLE + sim.tag[op]) * SCRAMBLE >> 32
    place = 2 * (target + spread & sim.match_mask)
    mine, theirs = (place, place + 1) if sending else (place + 1, place)
    last = previous = sim.unmatched[theirs]
    while previous != NONE:
        other = sim.match[previous]
        send, receive = (op, other) if sending else (other, op)
        if _fits(sim, send, receive):
            sim.unmatched[theirs] = dequeue(sim.match, last, previous)
            sim.match[send] = receive
            if sim.marks:
                _record_match(sim, send, receive, not sending)
            deliver(sim, send)
            return
        previous = NONE if other == last else other
        sim.effort -= 1
    sim.unmatched[mine] = enqueue(sim.match, sim.unmatched[mine], op)
