"""One runner in a race."""

from dataclasses import dataclass

from hoplab.kernels.cases import Case


@dataclass(frozen=True)
class Entry:
    """A case for hoplab, or for the named peer. With `memcpy`, the peer only copies the case's bytes."""

    case: Case
    peer: str | None = None
    memcpy: bool = False
