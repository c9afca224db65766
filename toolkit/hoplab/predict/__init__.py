"""Times that are predicted, not measured: networks, cost formulas and the simulator."""

from hoplab.predict import networks
from hoplab.predict.networks import DEFAULT_NETWORK, Network
from hoplab.predict.setting import CONTENTIONS, SWITCHINGS
from hoplab.predict.simulation import Simulation, model_time_us, simulate

__all__ = [
    "CONTENTIONS",
    "DEFAULT_NETWORK",
    "SWITCHINGS",
    "Network",
    "Simulation",
    "model_time_us",
    "networks",
    "simulate",
]
