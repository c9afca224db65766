import pickle

import pytest

from hoplab.errors import CommError
from hoplab.native.jit import jit, routine
from hoplab.native.structs import LINE_BYTES, Atomic16, AtomicOnNewLine, Int32, Struct
from hoplab.native.upcalls import FAILED, check, fail, upcall


class Link(Struct):
    short: Atomic16
    signed: Int32
    weight: float
    next: "Link"


class Counted(Link):
    count: AtomicOnNewLine


@upcall
def halve(number: int) -> int:
    if number % 2:
        raise KeyError(number)
    return number // 2


@routine
def fill(link: Link, number: int) -> int:
    if number < 0:
        return fail("{} is below {}.", number, 0)
    link.short, link.signed, link.weight, link.next = number, -number, number / 4, link.at(1)
    return FAILED if link.next.next else halve(number)


@jit
def fill_or_raise(link, number):
    return check(fill(link, number))


def test_python_and_compiled_code_see_the_same_fields():
    links = Link.allocate(2)
    assert fill_or_raise(links, 65538) == 32769
    assert (links.short, links.signed, links.weight) == (2, -65538, 16384.5)
    assert links.next.address == links.at(1).address
    assert not links.next.next


def test_a_subclass_adds_fields_and_passes_for_its_base():
    counted = Counted.allocate(2, count=7)
    fill_or_raise(counted, 8)
    assert (counted.short, counted.count, Counted.FIELDS["count"].offset) == (8, 7, LINE_BYTES)


def test_errors_set_aside_in_routines_and_upcalls_are_raised_at_the_edge():
    links = Link.allocate(2)
    with pytest.raises(CommError, match="-3 is below 0"):
        fill_or_raise(links, -3)
    with pytest.raises(KeyError, match="5"):
        fill_or_raise(links, 5)


def test_a_struct_cannot_leave_its_process():
    with pytest.raises(TypeError, match="only valid in the process"):
        pickle.dumps(Link.allocate())
