"""What a receive may ask for, and what it reports. Importing this compiles nothing."""

from typing import NamedTuple

ANY_SOURCE = -1
ANY_TAG = -1


class Status(NamedTuple):
    source: int
    tag: int
    size: int  # Elements received.
