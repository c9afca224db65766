"""Which of a host's addresses to listen on. Nothing here sends a packet, except to look a name up."""

import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress

import psutil

from hoplab.errors import ClusterError

ANY_PORT = 9  # A route does not depend on it.


def facing(hosts: Sequence[str]) -> str:
    """This host's address on the way to the others; if their names say nothing, its likeliest one."""
    for host in hosts[:1]:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((host.rpartition("@")[2], ANY_PORT))
            if len(set(hosts)) == 1 or not is_loopback(probe.getsockname()[0]):
                return probe.getsockname()[0]
    outward = [address for address in own() if not is_loopback(address)]
    with suppress(OSError):
        if len(outward) > 1 and (named := socket.gethostbyname(socket.gethostname())) in outward:
            return named
    return (outward or own())[0]


def within(subnet: str) -> str:
    network = ipaddress.IPv4Network(subnet, strict=False)
    for address in own():
        if ipaddress.IPv4Address(address) in network:
            return address
    raise ClusterError(f"{socket.gethostname()} has no address in {subnet}, only {', '.join(own())}.")


def own() -> list[str]:
    states = psutil.net_if_stats()
    return [
        each.address
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and (name not in states or states[name].isup)
    ]


def is_loopback(address: str) -> bool:
    return ipaddress.IPv4Address(address).is_loopback
