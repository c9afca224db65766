"""A channel over pCoR. It has a port of its own, on which many receives may wait at once.

Whoever waits on a channel polls without the lock, so it is only for an engine that runs no other threads.
"""

from hoplab.apis.adapter import SENT
from hoplab.apis.channel import Channel
from hoplab.apis.pcor import ports
from hoplab.apis.pcor.records import CHANNEL, LEFT, POSTED, RANK_BITS, Letter, Port, Receive
from hoplab.apis.pcor.turns import enter, leave
from hoplab.native.jit import inner, pointer_to, routine
from hoplab.native.upcalls import FAILED, fail
from hoplab.transports.endpoint import PENDING, Request, allocate
from hoplab.transports.station import Station

SENDING = LEFT + 1


class Ticket(Receive):
    peer: int
    expected_bytes: int


_TICKET_BYTES = Ticket.SIZE


class PcorChannel(Channel):
    port: Port
    spare: Ticket


@inner
def _new_ticket(channel: PcorChannel, peer: int, nbytes: int) -> Ticket:
    ticket = channel.spare
    if ticket:
        channel.spare = Ticket(ticket.behind)
    else:
        ticket = Ticket(allocate(channel.endpoint, _TICKET_BYTES))
    if ticket:
        ticket.peer, ticket.expected_bytes = peer, nbytes
    return ticket


@routine
def post_send(channel: PcorChannel, peer: int, tag: int, data: int, nbytes: int) -> int:
    port = channel.port
    enter(port.hub)
    request = ports.start_send(port, CHANNEL << RANK_BITS | peer, tag, 0, data, nbytes)
    leave(port.hub)
    if request == FAILED or not (request or channel.endpoint.peers.at(peer).backlog):
        return request or SENT
    ticket = _new_ticket(channel, peer, nbytes)
    if not ticket:
        return FAILED
    ticket.state, ticket.request, ticket.letter, ticket.nbytes = SENDING, Request(request), Letter(0), nbytes
    return ticket.address


@routine
def post_recv(channel: PcorChannel, peer: int, tag: int, data: int, nbytes: int) -> int:
    port, ticket = channel.port, _new_ticket(channel, peer, nbytes)
    if not ticket:
        return FAILED
    enter(port.hub)
    ports.start_receive(port, ticket, CHANNEL << RANK_BITS | peer, tag, 0, data, nbytes)
    leave(port.hub)
    return ticket.address


@routine
def test(channel: PcorChannel, ticket: Ticket) -> int:
    if ticket.address == SENT:
        return 1
    if ticket.state == POSTED or (ticket.request and ticket.request.state == PENDING):
        return 0
    if ticket.state == SENDING and not ticket.request and channel.endpoint.peers.at(ticket.peer).backlog:
        return 0
    if ticket.nbytes != ticket.expected_bytes:
        return fail("rank {} is in another collective, or gave it another size or type.", ticket.peer)
    ports.end_receive(channel.port, ticket)
    ticket.behind, channel.spare = channel.spare.address, ticket
    return 1


def open_channel(main: Port) -> Channel:
    return Station.of(main.endpoint).new(
        PcorChannel,
        endpoint=main.endpoint,
        post_send=pointer_to(post_send),
        post_recv=pointer_to(post_recv),
        test=pointer_to(test),
        port=ports.find_port(main.hub, CHANNEL),
    )
