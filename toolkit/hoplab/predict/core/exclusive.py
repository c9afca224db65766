"""Wormholes: a message holds every channel of its path, or waits holding none, so it cannot deadlock."""

from hoplab.native.jit import inner
from hoplab.predict.core.containers import NONE, dequeue, enqueue, give_back
from hoplab.predict.core.events import What, post
from hoplab.predict.core.state import Claim, State
from hoplab.predict.core.wire import billed_bytes, costs_of, forget, link_at, open_flow, trace_route


@inner
def request_path(sim: State, send: int) -> None:
    """Depart now, or queue at the first channel that is taken."""
    hops = trace_route(sim, send)
    for hop in range(hops):
        link = link_at(sim, hop)
        if link and link.claims:
            link.waiters = enqueue(sim.behind, link.waiters, send)
            return
    costs = costs_of(sim, send)
    open_flow(sim, send, hops, sim.now_ns + costs.startup_ns + billed_bytes(sim, costs, send) * costs.byte_ns)
    post(sim, sim.now_ns, What.DEPART, send)


@inner
def hand_over(sim: State, claim: Claim) -> None:
    """Offer the channels of a closed flow to those that wait for them."""
    while claim:
        link, onward = claim.link, claim.onward
        give_back(sim.claims, claim.address)
        while link.waiters != NONE and not link.claims:
            send = sim.behind[link.waiters]
            link.waiters = dequeue(sim.behind, link.waiters, link.waiters)
            request_path(sim, send)
        if not link.claims:
            forget(sim, link)
        claim = onward
