"""Who is wired to whom, and which way a message goes."""

from hoplab.topology.base import Topology
from hoplab.topology.registry import fixed_ranks, names, resolve, summary

__all__ = ["Topology", "fixed_ranks", "names", "resolve", "summary"]
