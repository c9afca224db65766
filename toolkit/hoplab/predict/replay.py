"""Programs that were recorded on engines."""

from dataclasses import dataclass, replace

from hoplab.predict.networks import Network
from hoplab.schedule.program import Program


@dataclass(frozen=True, eq=False)
class Recording(Program):
    """Its computations hold all that its API cost the CPU, so a replay charges it for the wire alone."""


def wire_of(network: Network) -> Network:
    regimes = (
        replace(each, overhead_ns=0.0, send_byte_ns=0.0, receive_byte_ns=0.0) for each in network.regimes
    )
    return replace(network, regimes=tuple(regimes))
