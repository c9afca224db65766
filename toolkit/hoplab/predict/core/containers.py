"""Pools, heaps and queues in memory that was set aside beforehand."""

import numba

from hoplab.native.jit import BARE, inner
from hoplab.native.structs import Int32, Struct
from hoplab.predict.core.columns import Int32s

NONE = -1
NEVER = float("inf")


class Spare(Struct):
    next: "Spare"


class Pool(Struct):
    """Returned items are used first, so that only the peak of demand is ever paged in."""

    spares: Spare
    fresh: int
    item_bytes: int


@inner
def take(pool: Pool) -> int:
    """The address of an item, with whatever it held before."""
    spare = pool.spares
    if spare:
        pool.spares = spare.next
        return spare.address
    pool.fresh += pool.item_bytes
    return pool.fresh - pool.item_bytes


@inner
def give_back(pool: Pool, address: int) -> None:
    spare = Spare(address)
    spare.next = pool.spares
    pool.spares = spare


class Item(Struct):
    place: Int32  # In its heap, or 0 when outside.
    subject: Int32


class Entry(Struct):
    key: float
    order: int  # Of insertion. It breaks ties, so that no result depends on an address.
    item: Item


class Heap(Struct):
    entries: Entry  # From 1.
    size: int
    insertions: int


@inner
def least_key(heap: Heap) -> float:
    return heap.entries.at(1).key if heap.size else NEVER


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **BARE)  # Too long to copy into every caller.
def set_key(heap: Heap, address: int, key: float) -> None:
    """Insert an item or move it. The key NEVER removes it."""
    item, entries = Item(address), heap.entries
    place, order = item.place, heap.insertions
    heap.insertions += 1
    if key == NEVER:
        if not place:
            return
        item.place = 0
        last = entries.at(heap.size)
        heap.size -= 1
        if place > heap.size:
            return
        item, key, order = last.item, last.key, last.order
    elif not place:
        heap.size += 1
        place = heap.size

    size = heap.size
    while True:
        towards = place >> 1
        other = entries.at(towards)
        if not towards or other.key < key or (other.key == key and other.order < order):
            towards = 2 * place
            if towards > size:
                break
            other, right = entries.at(towards), entries.at(towards + 1)
            if towards < size and (
                right.key < other.key or (right.key == other.key and right.order < other.order)
            ):
                other, towards = right, towards + 1
            if key < other.key or (key == other.key and order < other.order):
                break
        hole = entries.at(place)
        hole.key, hole.order, hole.item = other.key, other.order, other.item
        other.item.place = place
        place = towards
    hole = entries.at(place)
    hole.key, hole.order, hole.item = key, order, item
    item.place = place


# A queue is a circle of indices, held by its last one (NONE if empty). Its first is `behind[last]`.


@inner
def enqueue(behind: Int32s, last: int, index: int) -> int:
    """The queue with `index` at its end."""
    if last == NONE:
        behind[index] = index
    else:
        behind[index] = behind[last]
        behind[last] = index
    return index


@inner
def dequeue(behind: Int32s, last: int, previous: int) -> int:
    """The queue without the index behind `previous`: without its first, if `previous` is `last`."""
    index = behind[previous]
    if index == previous:
        return NONE
    behind[previous] = behind[index]
    return previous if index == last else last
