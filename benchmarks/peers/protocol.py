"""What an engine asks of a peer's rank, and its answer. server.c declares the same."""

import struct
from typing import NamedTuple

OPERATIONS = (
    *("pingpong", "bandwidth", "barrier", "bcast", "scatter", "gather", "allgather", "alltoall"),
    *("reduce", "allreduce", "reduce_scatter", "scan", "memcpy"),
)


class Request(NamedTuple):
    """One batch. If `with_data`, both buffers follow the request, and follow the reply back."""

    operation: int
    size_bytes: int
    first_bytes: int
    second_bytes: int
    with_data: int
    warm: int
    calls: int
    leads: int = 0
    window: int = 0
    stride_bytes: int = 0
    root: int = 0
    out_offset: int = 0
    rewrite_bytes: int = 0


REQUEST = struct.Struct(f"{len(Request._fields)}q")
REPLY = struct.Struct("2q")  # Nanoseconds: those timed, and those for which the rank was kept off its core.
