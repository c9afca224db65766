"""The shared-memory transport's compiled half: a lock-free ring from each rank to each other.

A ring has one writer and one reader. A packet takes one slot, a cache line with room for a tiny
payload; a longer payload goes into a ring of bytes beside the slots. The reader polls the next slot's
sequence number, so a short message moves one cache line and nothing else.
"""

from hoplab.native.jit import inner, routine
from hoplab.native.memory import copy_apart, prefetch
from hoplab.native.structs import LINE_BYTES, Atomic, Struct
from hoplab.native.upcalls import FAILED
from hoplab.transports.endpoint import PACKET_BYTES, Packet, Peer, Transport
from hoplab.transports.pace import PACED_BYTES, RING, pace_of, write
from hoplab.transports.packets import deliver
from hoplab.transports.progress import wake

SLOT_BYTES = 64
INLINE_BYTES = SLOT_BYTES - Packet.SIZE
SLOTS = 256
DATA_BYTES = 8 * PACKET_BYTES  # With the slots, the 256 rings of 16 ranks fit in 43 MB.
CREDIT_SLOTS = SLOTS // 4  # Room is handed back in batches, since each one moves a cache line.
CREDIT_BYTES = PACKET_BYTES
# From this length a payload has its own page, or the reader would prefetch the lines claimed for the next.
APART_BYTES, PAGE_BYTES = 256, 4096
PEEK_TURNS = 1024  # Under a microsecond, which covers a round trip between distant cores.
PEEKS_IN_A_ROW = 63  # A mask. Every 64th packet takes the usual way, so that other peers are served too.

# Where the parts of a ring lie. A payload never wraps: it runs on into a spare packet's worth at the end.
SHARE_AT = LINE_BYTES
SLOTS_AT = 4096
DATA_AT = SLOTS_AT + SLOTS * SLOT_BYTES
RING_BYTES = DATA_AT + DATA_BYTES + PACKET_BYTES


class Credit(Struct):
    """The start of a ring: how much of it the reader has finished with."""

    slots: Atomic
    nbytes: Atomic


class Side(Struct):
    """One rank's private place in a ring. Counts only grow."""

    ring: Credit
    slots: int
    nbytes: int
    credited_slots: int
    credited_bytes: int
    peer: Peer


class Rings(Transport):
    readers: Side
    count: int


@inner
def _slot(side: Side) -> Packet:
    return Packet(side.ring.address + SLOTS_AT + (side.slots & SLOTS - 1) * SLOT_BYTES)


@inner
def _payload(side: Side, slot: Packet, room: int) -> int:
    return side.ring.address + DATA_AT + (side.nbytes & DATA_BYTES - 1) if room else slot.at(1).address


@inner
def _room_for(nbytes: int) -> int:
    grain = SLOT_BYTES if nbytes < APART_BYTES else PAGE_BYTES
    return 0 if nbytes <= INLINE_BYTES else (nbytes + grain - 1) & -grain


@inner
def _fits(writer: Side, room: int) -> bool:
    return (
        writer.slots - writer.credited_slots < SLOTS
        and writer.nbytes + room - writer.credited_bytes <= DATA_BYTES
    )


@routine
def put(peer: Peer, route: int, tag: int, first: int, second: int, data: int, nbytes: int) -> int:
    writer, room, endpoint = Side(peer.link), _room_for(nbytes), peer.endpoint
    if not _fits(writer, room):
        writer.credited_slots, writer.credited_bytes = writer.ring.slots, writer.ring.nbytes
        if not _fits(writer, room):
            return 0
    slot, epoch, sequence = _slot(writer), endpoint.epoch, writer.slots + 1
    if nbytes < PACED_BYTES:
        copy_apart(_payload(writer, slot, room), data, nbytes)
    else:
        write(pace_of(peer, RING, nbytes), _payload(writer, slot, room), data, nbytes, 0, 0)
    slot.epoch, slot.route, slot.nbytes, slot.tag, slot.first, slot.second = (
        epoch,
        route,
        nbytes,
        tag,
        first,
        second,
    )
    slot.sequence = sequence  # Publishes the rest; the reader's acquire load pairs with this.
    writer.slots = sequence
    writer.nbytes += room
    endpoint.copies += nbytes
    wake(peer)
    if nbytes < PACED_BYTES:  # Own the lines for a like payload now, so that only its slot must cross later.
        for offset in range(0, min(room, nbytes), SLOT_BYTES):
            prefetch(_payload(writer, slot, room) + offset, True)
    return 1


@inner
def _has_arrived(reader: Side) -> bool:
    return _slot(reader).sequence == (reader.slots + 1) & 0xFFFF


@inner
def _finish_with(reader: Side, room: int) -> None:
    reader.slots += 1
    reader.nbytes += room
    if (
        reader.slots - reader.credited_slots >= CREDIT_SLOTS
        or reader.nbytes - reader.credited_bytes >= CREDIT_BYTES
    ):
        reader.ring.slots = reader.credited_slots = reader.slots
        reader.ring.nbytes = reader.credited_bytes = reader.nbytes
        wake(reader.peer)


@routine
def poll(rings: Rings) -> int:
    """Takes one packet from each peer at most: the receive for the next may be about to be posted."""
    packets = 0
    for index in range(rings.count):
        reader = rings.readers.at(index)
        if _has_arrived(reader):
            slot = _slot(reader)
            room = _room_for(slot.nbytes)
            outcome = deliver(rings.endpoint, reader.peer, slot, _payload(reader, slot, room))
            _finish_with(reader, room)
            if outcome == FAILED:
                return FAILED
            packets += 1
    return packets


@inner
def peek(peer: Peer) -> Packet:
    """Watch for a moment for `peer`'s next packet, and leave it in place. `Packet(0)` means wait as usual.

    An API that knows what it expects thus goes round the progress loop, which takes as long as the crossing.
    """
    endpoint, reader = peer.endpoint, Side(peer.inbound)
    busy = endpoint.crowded or endpoint.backlogged or endpoint.handling or endpoint.aborted >= endpoint.epoch
    if reader and not busy and endpoint.received & PEEKS_IN_A_ROW:
        for _ in range(PEEK_TURNS):
            if _has_arrived(reader):
                return _slot(reader) if _slot(reader).epoch == endpoint.epoch & 0xFFFF else Packet(0)
    return Packet(0)


@inner
def take_peeked(peer: Peer, packet: Packet, target: int) -> None:
    """Copy out the payload of the packet that `peek` returned, in place of its handler."""
    reader, nbytes = Side(peer.inbound), packet.nbytes
    room = _room_for(nbytes)
    copy_apart(target, _payload(reader, packet, room), nbytes)
    _finish_with(reader, room)
    peer.endpoint.received += 1
    peer.endpoint.copies += nbytes


@inner
def drop_peeked(peer: Peer) -> None:
    """Free the slot of the packet that `peek` returned, whose payload lay inside it."""
    _finish_with(Side(peer.inbound), 0)
    peer.endpoint.received += 1
