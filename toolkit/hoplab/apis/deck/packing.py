"""A message's memory: a header, then pieces. Each piece is a word for its type and length, and its data."""

from hoplab.errors import CommError
from hoplab.native.jit import inner, routine
from hoplab.native.memory import copy, load, store
from hoplab.native.spans import element_type
from hoplab.native.structs import Struct
from hoplab.native.upcalls import FAILED, fail, upcall

PIECE_BYTES = 8
ELEMENT_BITS = 16  # Of a piece's word. The rest is its length in bytes.


class Packing(Struct):
    room_bytes: int
    used_bytes: int
    read_bytes: int


HEADER_BYTES = Packing.SIZE


@inner
def pieces_of(message: Packing) -> int:
    return message.at(1).address


@routine
def pack(message: Packing, element: int, data: int, nbytes: int) -> int:
    if not element or element >> ELEMENT_BITS:
        return fail("a piece is an array whose elements have under 256 bytes. Pack a view of its bytes.")
    needed_bytes = message.used_bytes + PIECE_BYTES + nbytes
    if needed_bytes > message.room_bytes:
        return fail(
            "with this piece the message would have {} bytes, and it has room for {}. "
            "Clear it, or make a larger one.",
            needed_bytes,
            message.room_bytes,
        )
    piece = pieces_of(message) + message.used_bytes
    store(piece, nbytes << ELEMENT_BITS | element)
    copy(piece + PIECE_BYTES, data, nbytes)
    message.used_bytes = needed_bytes
    return 0


@inner
def _next_piece(message: Packing) -> tuple[int, int]:
    """Its element and its bytes."""
    word = load(pieces_of(message) + message.read_bytes)
    return word & (1 << ELEMENT_BITS) - 1, word >> ELEMENT_BITS


@routine
def next_size(message: Packing) -> int:
    """The elements of the next piece, or -1 after the last."""
    if message.read_bytes >= message.used_bytes:
        return -1
    element, nbytes = _next_piece(message)
    return nbytes // max(element >> 8, 1)


@upcall
def _refuse(found: int, nbytes: int, wanted: int, capacity: int) -> int:
    held, asked = element_type(found), element_type(wanted)
    raise CommError(
        f"the next piece is {nbytes // max(held.itemsize, 1)} of {held}, and cannot be unpacked into "
        f"{capacity // max(asked.itemsize, 1)} of {asked}. Unpack pieces as they were packed."
    )


@routine
def unpack(message: Packing, element: int, data: int, least_bytes: int, capacity: int) -> int:
    """The piece's elements. One that does not fit stays the next."""
    count = next_size(message)
    if count < 0:
        return fail("the message has no piece left to unpack. rewind goes back to its first.")
    if not element:
        return fail("a piece is unpacked into a NumPy array.")
    found, nbytes = _next_piece(message)
    if found != element or not least_bytes <= nbytes <= capacity:
        _refuse(found, nbytes, element, capacity)
        return FAILED
    copy(data, pieces_of(message) + message.read_bytes + PIECE_BYTES, nbytes)
    message.read_bytes += PIECE_BYTES + nbytes
    return count
