"""The calendar: events in order of time, and within one time in the order of their posting."""

from enum import IntEnum

import numpy as np

from hoplab.native.jit import inner
from hoplab.predict.core.containers import NEVER, set_key, take
from hoplab.predict.core.state import SCRAMBLE, Batch, Event, State

BATCH_BITS = 8  # Ranks in step share a few future times; 256 places hold them in a corner of the L1 cache.


class What(IntEnum):
    DISPATCH = 0  # A rank starts whatever it can.
    CPU_FREE = 1
    COMPLETE = 2
    STARTED = 3
    ANNOUNCE = 4  # A message's envelope is at the receiver.
    CLEARED = 5  # The receiver's answer to a rendezvous is at the sender.
    SENT = 6  # The sender's port is free.
    ARRIVE = 7  # A message's head is at the receiver.
    RECEIVED = 8  # The receiver's port is free.
    DELIVER = 9  # One condition of its delivery is met.
    # The rest happen on the wire, to one leg of a message: its whole route, or a hop if it is forwarded.
    REQUEST = 10  # A wormhole asks for its channels.
    DEPART = 11  # It has all that it needs to leave.
    ENTER = 12  # Its first byte is on the wire.
    DRAINED = 13  # Its last byte has left.
    STRANGER = 14  # A node starts a message of the background traffic.


@inner
def _batch(sim: State, time_ns: float) -> Batch:
    bits = int(np.float64(time_ns).view(np.int64))
    return sim.batches.at((bits * SCRAMBLE >> 64 - BATCH_BITS) & (1 << BATCH_BITS) - 1)


@inner
def post(sim: State, time_ns: float, what: What, subject: int) -> None:
    event, batch = Event(take(sim.events)), _batch(sim, time_ns)
    event.place, event.next, event.what, event.subject = 0, Event(0), what.value, subject
    sim.busy += what.value < What.REQUEST.value
    if batch.last and batch.time_ns == time_ns:
        batch.last.next = event
    else:
        set_key(sim.calendar, event.address, time_ns)
    batch.time_ns, batch.last = time_ns, event


@inner
def next_batch(sim: State) -> Event:
    """Take the earliest chain of events out of the calendar."""
    first = sim.calendar.entries.at(1)
    event = Event(first.item.address)
    _batch(sim, first.key).last = Event(0)
    set_key(sim.calendar, event.address, NEVER)
    return event
