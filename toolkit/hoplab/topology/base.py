"""What every topology offers."""

from abc import ABC, abstractmethod
from hashlib import sha256
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoplab.errors import UsageError
from hoplab.topology.routing import Rule, trace


class Topology(ABC):
    """Nodes joined by one-way channels. Ranks are the nodes from 0; switches follow them."""

    name: str
    ranks: int
    switches: int = 0
    rule: Rule
    shape: tuple[int, ...]  # The radix of each digit of a rank's number, which is all that `rule` needs.

    @property
    @abstractmethod
    def channels(self) -> int:
        """One-way channels. A two-way link counts twice."""

    @property
    @abstractmethod
    def degree(self) -> int:
        """The most channels that leave any one rank."""

    @property
    @abstractmethod
    def diameter(self) -> int:
        """Hops on the longest route between two ranks."""

    @property
    @abstractmethod
    def total_distance(self) -> int:
        """Hops summed over all ordered pairs of ranks."""

    @abstractmethod
    def distances(self, sources: ArrayLike, targets: ArrayLike) -> NDArray[np.int64]:
        """Hops between ranks, pair by pair."""

    @abstractmethod
    def neighbours(self, node: int) -> list[int]:
        """The nodes one channel away from `node`, in rising order."""

    def linked(self, node: int, other: int) -> bool:
        """Whether a channel leads from `node` to `other`."""
        return 0 <= node < self.ranks + self.switches and other in self.neighbours(node)

    def route(self, source: int, target: int) -> list[int]:
        """The nodes that a message passes, both ends included."""
        for rank in (source, target):
            if not isinstance(rank, Integral) or not 0 <= rank < self.ranks:
                raise UsageError(f"{self.name} has no rank {rank!r}. Use 0 to {self.ranks - 1}.")
        nodes = [0] * (self.diameter + 1)
        hops = trace(self.rule, self.shape, len(self.shape), int(source), int(target), nodes)
        return nodes[: hops + 1]

    def metrics(self) -> dict[str, int | float]:
        pairs = self.ranks * (self.ranks - 1)
        return {
            "ranks": self.ranks,
            "switches": self.switches,
            "channels": self.channels,
            "links": self.channels // 2,
            "degree": self.degree,
            "diameter": self.diameter,
            "mean_distance": self.total_distance / pairs if pairs else 0.0,
        }

    @property
    def fingerprint(self) -> str:
        """A hash of the wiring and the routing, alike in every process."""
        return sha256(f"{self.rule.name} {self.shape}".encode()).hexdigest()[:16]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Topology) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Topology {self.name}, {self.ranks} ranks>"
