"""How APIs that use mapped memory tell a recorder what they do. Packets are seen without their help."""

from enum import IntEnum

from hoplab.native.jit import inner
from hoplab.native.words import call
from hoplab.transports.endpoint import PROTOCOLS, Peer

HOOK = PROTOCOLS - 1  # A place in the table of protocols that no packet names.


class Seen(IntEnum):
    SEND = 0  # These two are packets.
    RECEIVE = 1
    WRITE = 2  # Noted before the stores, with the number of bytes.
    FLAG = 3  # Likewise: a word that someone may wait for.
    FETCH = 4  # With the number of bytes.
    ATOMIC = 5  # These two are noted afterwards, with the value found.
    LOOK = 6
    RAW = 7  # The user has got an array whose loads and stores nobody sees.
    END = 8


@inner
def note(home: Peer, what: Seen, address: int, amount: int) -> None:
    """`home` is the rank whose memory it is, and `address` is one of this process."""
    recorder = home.endpoint.protocols.at(HOOK)
    if recorder.handler:
        call(recorder.handler, recorder.state, home, what, address, amount)
