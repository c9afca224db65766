"""Workloads as a user of `gm` would write them."""

from functools import partial

from hoplab.apis.gm import calls, ports
from hoplab.apis.gm.ports import Nic, PortState, Token
from hoplab.apis.rally import Player, buffer_like, play_in_own_buffer
from hoplab.apis.tasks import Echo, Loop
from hoplab.native.jit import pointer_to, routine
from hoplab.native.upcalls import FAILED, checked
from hoplab.transports.station import Station

PORT, LOW = 0, 0


class GmPlayer(Player):
    port: PortState
    size: int
    capacity: int


@routine
def _send(player: GmPlayer) -> int:
    """The buffer is provided for the answer next, so its send must be over."""
    port = player.port
    if (
        calls.send(port, player.buffer, player.task.size_bytes, player.size, LOW, player.other, PORT)
        == FAILED
    ):
        return FAILED
    event = Token(calls.receive(port, True))
    return FAILED if event.address == FAILED else calls.unknown(port, event.index)


@routine
def _receive(player: GmPlayer) -> int:
    port = player.port
    return calls.provide(port, player.buffer, player.capacity, player.size, LOW, 0) or calls.receive(
        port, True
    )


def open_pingpong(nic: Nic, task: Echo) -> Loop:
    """A buffer must fill its size class, so it is the loop's own."""
    station, port = Station.of(nic.endpoint), nic.ports.at(PORT)
    size = max((task.size_bytes + 7).bit_length(), ports.SMALLEST_SIZE)
    capacity = (1 << size) - 8
    buffer = buffer_like(station, task.buffer, capacity)
    checked(ports.register(port, buffer, capacity, 0))
    player = station.new(GmPlayer, task=task, buffer=buffer, other=1 - nic.rank, port=port, size=size)
    player.update(capacity=capacity, send=pointer_to(_send), receive=pointer_to(_receive))
    return partial(play_in_own_buffer, player)
