"""Messages on the wire: their costs and routes, and the channels that they use."""

from numba.extending import register_jitable

from hoplab.native.jit import BARE, inner
from hoplab.predict.core.containers import NEVER, NONE, give_back, set_key, take
from hoplab.predict.core.state import SCRAMBLE, Bucket, Claim, Costs, Flow, Link, State
from hoplab.topology.routing import FUNCTIONS, trace

for _rule in FUNCTIONS:
    register_jitable(no_cpython_wrapper=True, no_cfunc_wrapper=True, **BARE)(_rule)


@inner
def costs_of(sim: State, send: int) -> Costs:
    costs = sim.costs
    while sim.amount[send] >= costs.until_bytes:
        costs = costs.at(1)
    return costs


@inner
def billed_bytes(sim: State, costs: Costs, send: int) -> int:
    billed = sim.amount[send] - costs.free_bytes
    return billed if billed > 0 else 0


@inner
def trace_route(sim: State, send: int) -> int:
    """Write a message's nodes into `sim.route`, and return its hops."""
    hops = sim.path_start[send + 1] - sim.path_start[send] - 1 if sim.path_start else NONE
    if hops == NONE:
        hops = trace(sim.rule, sim.shape, sim.axes, sim.owner[send], sim.peer[send], sim.route)
    else:
        for hop in range(hops + 1):
            sim.route[hop] = sim.path_nodes[sim.path_start[send] + hop]
    sim.effort -= hops
    return hops


@inner
def _bucket(sim: State, ends: int) -> Bucket:
    # Parallel channels of neighbouring nodes get neighbouring buckets, which spares cache misses.
    node = ends >> 32
    direction = (ends & 0xFFFFFFFF) - node
    return sim.buckets.at(node + (direction * SCRAMBLE >> 32) & sim.bucket_mask)


@inner
def link_at(sim: State, hop: int) -> Link:
    """The link of one hop of `sim.route`, or null if it is idle."""
    ends = sim.route[hop] << 32 | sim.route[hop + 1]
    link = _bucket(sim, ends).chain
    while link and link.ends != ends:
        link = link.chain
    return link


@inner
def forget(sim: State, link: Link) -> None:
    bucket = _bucket(sim, link.ends)
    before = bucket.chain
    if before.address == link.address:
        bucket.chain = link.chain
    else:
        while before.chain.address != link.address:
            before = before.chain
        before.chain = link.chain
    give_back(sim.links, link.address)


@inner
def open_flow(sim: State, send: int, hops: int, drained_ns: float) -> Flow:
    """Put a message on every link of `sim.route`, at full speed."""
    flow = Flow(take(sim.flows))
    flow.place, flow.send, flow.open, flow.changed = 0, send, 0, 0
    flow.claims, flow.bottleneck = Claim(0), Link(0)
    flow.rate, flow.timed_rate, flow.drained_ns = 1.0, 1.0, drained_ns
    set_key(sim.draining, flow.address, drained_ns)
    for hop in range(hops):
        link, claim = link_at(sim, hop), Claim(take(sim.claims))
        if not link:
            link = Link(take(sim.links))
            link.place, link.claims, link.waiters, link.stale = 0, Claim(0), NONE, 0
            link.ends = sim.route[hop] << 32 | sim.route[hop + 1]
            bucket = _bucket(sim, link.ends)
            link.chain, bucket.chain = bucket.chain, link
        claim.flow, claim.link, claim.onward = flow, link, flow.claims
        claim.previous, claim.next = Claim(0), link.claims
        if link.claims:
            link.claims.previous = claim
        link.claims = flow.claims = claim
    return flow


@inner
def close_flow(sim: State, flow: Flow) -> Claim:
    """Take a flow off its links. Its claims are returned, for the caller to act on and give back."""
    claim = claims = flow.claims
    while claim:
        if claim.previous:
            claim.previous.next = claim.next
        else:
            claim.link.claims = claim.next
        if claim.next:
            claim.next.previous = claim.previous
        claim = claim.onward
        sim.effort -= 1
    set_key(sim.draining, flow.address, NEVER)
    give_back(sim.flows, flow.address)
    return claims
