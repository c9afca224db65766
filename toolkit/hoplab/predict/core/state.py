"""Everything that a running simulation knows."""

from enum import IntEnum

from hoplab.native.structs import Int32, Struct, UInt8
from hoplab.predict.core.columns import Bytes, Floats, Int32s, Int64s
from hoplab.predict.core.containers import Heap, Item, Pool

SCRAMBLE = 0x5851F42D4C957F2D  # An odd multiplier that spreads low bits into high ones (Knuth's, for MMIX).


class Contention(IntEnum):
    NONE = 0
    SHARED = 1
    EXCLUSIVE = 2


class Costs(Struct):
    """A Regime, for messages shorter than `until_bytes`. The next one follows it in memory."""

    until_bytes: float
    startup_ns: float
    byte_ns: float
    gap_ns: float
    latency_ns: float
    overhead_ns: float
    send_byte_ns: float
    receive_byte_ns: float
    free_bytes: int
    buffered: int


class Rank(Struct):
    sends: Int32  # Three queues of operations that wait for a port or the CPU.
    arrivals: Int32
    computations: Int32
    sending: Int32  # Ports in use.
    receiving: Int32
    cpu_busy: UInt8
    woken: UInt8


class Stranger(Struct):
    """The background traffic of one node. Its message goes by the node's number, after the operations."""

    dice: int
    target: int
    wire_ns: float


class Mark(Struct):
    """What is recorded of an operation."""

    start_ns: float
    end_ns: float
    cause: Int32  # The operation whose end let it start, or NONE.
    partner: Int32  # A send's receive, and a receive's send.


class Event(Item):
    """Its subject is an operation or a rank, according to `what`."""

    next: "Event"
    what: Int32


class Batch(Struct):
    """The end of a chain of events at one time, to which more can be added without touching the heap."""

    time_ns: float
    last: Event


class Link(Item):
    """A channel. It exists only while messages use it, so `full` needs no table of its P² channels.

    Its subject is its place in `capacities`.
    """

    ends: int  # Both nodes, in one word. Negative for a flow's own link, which only caps its rate.
    chain: "Link"
    claims: "Claim"
    next_stale: "Link"
    level: float  # The rate that it can give each of its fastest flows.
    waiters: Int32
    stale: UInt8
    rises: UInt8  # It can give more to the flows that it has held back.


class Bucket(Struct):
    chain: Link


class Flow(Item):
    """A message, its subject, whose bytes are on the wire. Rates are multiples of the network's."""

    claims: "Claim"
    bottleneck: Link
    next_changed: "Flow"
    rate: float
    timed_rate: float  # The rate from which `drained_ns` was worked out.
    drained_ns: float
    open: UInt8  # Its rate is still to be found.
    changed: UInt8


class Claim(Struct):
    """One flow's use of one link."""

    flow: Flow
    link: Link
    onward: "Claim"  # Along the flow.
    next: "Claim"  # On the link.
    previous: "Claim"


class State(Struct):
    now_ns: float
    effort: int  # Left before control returns to Python, in steps of some tens of nanoseconds.
    busy: int  # Messages under way and ranks' events to come. Background traffic does not count.

    # The program. A message goes by the index of its send.
    operations: int
    ranks: int
    rank_start: Int64s
    kind: Bytes
    peer: Int32s
    tag: Int32s
    amount: Int64s
    need_start: Int64s
    needs: Int64s
    start_only: Bytes  # Null if every need must be complete.
    wildcards: int  # Whether any receive takes any source or tag.
    path_start: Int64s  # Null if no message has a path of its own.
    path_nodes: Int32s
    owner: Int32s
    dependent_start: Int32s
    dependents: Int32s  # Complemented where they wait only for the start.

    # Operations are released phase by phase. Only a synchronous program has several phases, and an order.
    release_order: Int32s
    phase_end: Int64s
    phase: int
    released: int
    completed: int

    # The machine.
    costs: Costs
    reduce_byte_ns: float
    copy_byte_ns: float
    hop_ns: float
    rendezvous_bytes: float
    envelope_ns: float  # What an empty message takes, but for its hops.
    ports: int
    contention: int
    rule: int
    shape: Int64s
    axes: int
    route: Int64s
    node: Int32s  # Of each rank; null if that is its own number.
    kinds: int  # Of channel; 0 if all are single and as fast as the network.
    speeds: Floats
    capacities: Floats  # Of each kind: a rate, or the wormholes that fit. Then the same for flows' own links.

    # Disturbances, each null if there is none.
    noise: Floats  # The fraction by which each operation is late.
    strangers: Stranger
    stranger_wire_ns: float  # Two means.
    stranger_rest_ns: float

    # Operations and ranks.
    pending: Int32s  # Conditions to meet before an operation starts; then, before its message is delivered.
    done: Bytes
    behind: Int32s  # Links the queues of ranks and of channels.
    ticket: Int32s  # Of the heads of a rank's queues, the lowest goes first.
    tickets: int
    match: Int32s  # Links the queues in `unmatched`; then holds a send's receive.
    unmatched: Int32s  # A hash table of queues: of sends at even places, of receives at odd ones.
    match_mask: int
    rank: Rank
    finish_ns: Floats
    speed: Floats  # Of each message on its present leg; null without `kinds`.
    hops_done: Int32s  # This and the next are null unless messages are stored and forwarded.
    port_freed_ns: Floats  # When a rank last came to have a port to receive with.

    # The record, which is null unless asked for.
    marks: Mark
    cpu_holder: Int32s
    freer: Int32s  # The operation that last gave up a rank's CPU or sending port.
    latest: int  # The operation that last ended.

    # The calendar.
    events: Pool
    calendar: Heap
    batches: Batch
    due: Event

    # The wire.
    flows: Pool
    links: Pool
    claims: Pool
    buckets: Bucket
    bucket_mask: int
    draining: Heap  # Flows, by the time at which their last byte leaves.
    filling: Heap  # Links, by the rate at which they next affect a flow.
    stale: Link
    changed: Flow
    solving: int
