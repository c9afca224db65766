"""The APIs, by name. Importing this compiles nothing: an API's module is loaded on first use.

The module of a compiled API offers `open_api(station)`, which returns its Handle for one call, and
`open_channel(handle)`.
"""

from dataclasses import dataclass

from hoplab.errors import unknown_name
from hoplab.native.cache import source_of
from hoplab.transports.registry import TRANSPORTS


@dataclass(frozen=True)
class Api:
    name: str
    summary: str
    module: str
    transports: tuple[str, ...] = tuple(TRANSPORTS)
    baseline: bool = False  # Someone else's library, to compare with.


APIS = {
    api.name: api
    for api in (
        Api("comm", "hoplab's own MPI-style communicator", "hoplab.apis.comm"),
        Api("am", "Active Messages: a message names the handler that takes it", "hoplab.apis.am"),
        Api("bip", "BIP: tagged queues, and long sends that wait for their receive", "hoplab.apis.bip"),
        Api(
            "pyzmq", "ZeroMQ sockets, called from plain Python", "hoplab.apis.pyzmq", ("ipc",), baseline=True
        ),
    )
    if source_of(api.module)
}


def get(name: str) -> Api:
    if name not in APIS:
        raise unknown_name("API", name, APIS)
    return APIS[name]
