"""What the message-passing APIs have in common beyond their originals."""

from typing import Any

import numpy as np

from hoplab.apis.handle import Handle, allocating_method
from hoplab.apis.shared import empty_shared
from hoplab.native import libc
from hoplab.native.jit import routine
from hoplab.transports.endpoint import Endpoint
from hoplab.transports.progress import progress
from hoplab.transports.station import Station


class Messenger(Handle):
    @allocating_method
    def empty(self, shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
        """Like `np.empty`, in memory that ranks on this host read directly: a long message costs one copy."""
        return empty_shared(self.endpoint, shape, dtype)


@routine
def poll_once(endpoint: Endpoint) -> int:
    """`progress` for calls that users spin on. A rank that shares its core lets the others have it."""
    packets = progress(endpoint)
    if not packets and endpoint.crowded:
        libc.sched_yield()
    return packets


def new_buffer(station: Station, nbytes: int) -> int:
    """The address of zeroed private memory that lasts for the rest of the call."""
    buffer = np.zeros(nbytes, np.uint8)
    station.for_this_call[buffer.ctypes.data] = buffer
    return buffer.ctypes.data
