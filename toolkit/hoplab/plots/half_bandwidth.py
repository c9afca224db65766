"""Hockney's n½: the message size at which a curve reaches half of its peak bandwidth."""

import math
from dataclasses import dataclass

from hoplab.plots.chart import Series
from hoplab.units import format_size

RISING = 1.1  # A curve that gains more than this over its last doubling has not shown its peak.


@dataclass(frozen=True)
class HalfBandwidth:
    peak_mb_s: float
    peak_bytes: int
    size_bytes: float
    relation: str  # "=", or "≥" or "≤" where the sizes that were measured only bound it.

    @classmethod
    def of(cls, bandwidths: Series) -> "HalfBandwidth | None":
        """From a curve of bandwidth against size, joined by straight lines on logarithmic axes."""
        points = bandwidths.points
        if len(points) < 2 or points[-1].x == points[-2].x:
            return None
        peak = max(points, key=lambda point: point.y)
        index = next(index for index, point in enumerate(points) if point.y >= peak.y / 2)
        if index == 0:
            return cls(peak.y, int(peak.x), points[0].x, "≤")
        below, above, before, last = points[index - 1], points[index], points[-2], points[-1]
        share = math.log(peak.y / 2 / below.y) / math.log(above.y / below.y)
        rising = peak is last and last.y / before.y > RISING ** math.log2(last.x / before.x)
        return cls(peak.y, int(peak.x), below.x * (above.x / below.x) ** share, "≥" if rising else "=")

    def __str__(self) -> str:
        """To two digits, which is all that doubling steps can tell."""
        unit = 1024 ** int(math.log(max(self.size_bytes, 1), 1024))
        number, name = float(f"{self.size_bytes / unit:.2g}"), format_size(unit).split()[1]
        return f"{self.relation} {number:g} {name}".removeprefix("= ")
