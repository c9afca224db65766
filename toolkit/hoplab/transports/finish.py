"""The end of a call: a rank that has finished goes on serving the others until they have too."""

from hoplab.native.jit import inner, routine
from hoplab.native.structs import Struct
from hoplab.native.upcalls import FAILED
from hoplab.transports.endpoint import Endpoint, Packet, Peer
from hoplab.transports.packets import post
from hoplab.transports.progress import drain, wait_turn

PROTOCOL = 0


class Finish(Struct):
    heard: int


@routine
def handle(finish: Finish, peer: Peer, packet: Packet, payload: int) -> int:
    finish.heard += 1
    return 0


@inner
def _has_unsent(endpoint: Endpoint) -> bool:
    transport = endpoint.transports
    while transport and not transport.unsent:
        transport = transport.next
    return bool(transport)


@routine
def wait_for_all(endpoint: Endpoint, finish: Finish) -> int:
    """Everybody tells rank 0, and then rank 0 tells everybody. A change of transport uses this too."""
    leads = endpoint.rank == 0
    if not leads and post(endpoint.peers, PROTOCOL, 0, 0, 0, 0, 0) == FAILED:
        return FAILED
    turn, expected = 0, endpoint.size - 1 if leads else 1
    while finish.heard < expected:
        turn = wait_turn(endpoint, turn, "for the others to finish", 0, 0)
        if turn == FAILED:
            return FAILED
    finish.heard -= expected
    for rank in range(1, endpoint.size if leads else 0):
        peer = endpoint.peers.at(rank)
        if post(peer, PROTOCOL, 0, 0, 0, 0, 0) == FAILED or drain(peer) == FAILED:
            return FAILED
    turn = 0
    while leads and _has_unsent(endpoint):
        turn = wait_turn(endpoint, turn, "for its last packets to leave", 0, 0)
        if turn == FAILED:
            return FAILED
    return 0
