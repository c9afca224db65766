"""What `pcor` hands to programs. Apart from it, so that a notebook can hold these and compile nothing."""

from typing import Any, NamedTuple

POLLING = ("turns", "dispatcher")


class Message(NamedTuple):
    source: int
    tag: int
    value: Any


class Domain(NamedTuple):
    """A set of threads on one engine. Number 0 is the engine's own."""

    rank: int
    number: int
