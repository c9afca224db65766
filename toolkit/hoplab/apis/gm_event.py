"""What a GM port's queue yields. Apart from `gm`, so that a notebook can hold one and compile nothing."""

from typing import NamedTuple


class Event(NamedTuple):
    """If neither `received` nor `sent` is set, the queue was empty."""

    received: bool
    sent: bool
    tag: int  # Given with the buffer, or with the send.
    node: int  # The other end's rank...
    port: int  # ...and its port.
    length: int
    size: int
    priority: int
    token: int  # Which send token `unknown` returns.
