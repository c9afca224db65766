"""What the readers of benchmark logs share: each finds its tables' headings, and says how a row reads."""

from collections.abc import Callable
from dataclasses import dataclass
from math import nan
from typing import Any

MIB = 1 << 20
# The operations whose size is one rank's block, not the whole buffer.
BLOCKWISE = ("scatter", "gather", "allgather", "alltoall")

# A row, in this order. NaN is what the tool did not print; `wrong` counts the values that failed its check.
FIGURES = ("printed_size_bytes", "size_bytes", "time_us", "bandwidth_mb_s", "min_us", "max_us", "wrong")
Figures = tuple[float, float, float, float, float, float, float]
# From a line's words. Raises ValueError or IndexError if they are no row of this table.
RowReader = Callable[[list[str]], Figures]


@dataclass(slots=True)
class Heading:
    """Where a table may begin. It ends at the next heading, whichever tool printed that."""

    at: int  # An offset in the text.
    facts: dict[str, Any]  # What holds for all its rows, by column: tool, benchmark, operation, ranks...
    read_row: RowReader | None  # None where no table follows, or one in an unknown layout.
    sized: bool = True  # A table without sizes has a single row.
    expects_rows: bool = True
    restarts: bool = False  # Whether a smaller size begins another table. Otherwise it is a script's noise.

    tidy: Callable[[list[str]], None] | None = None  # Mends the lines first.


def row_reader(
    names: list[str],
    size: str | None,
    time: str | None = None,
    rate: str | None = None,
    rate_unit: float = 1.0,
    low: str | None = None,
    high: str | None = None,
    check: str | None = None,
) -> RowReader:
    """For rows with one word under each of `names`. A role whose name is not among them stays empty."""
    width = len(names)
    size_at, time_at, rate_at, low_at, high_at, check_at = (
        names.index(name) if name in names else -1 for name in (size, time, rate, low, high, check)
    )
    value_at = max(time_at, rate_at)

    def read(words: list[str]) -> Figures:
        # Both tools print decimals, which tells a row from the counts and dates that a job script prints.
        if len(words) != width or "." not in words[value_at]:
            raise ValueError(words)
        size_bytes = int(words[size_at]) if size_at >= 0 else nan
        return (
            size_bytes,
            size_bytes if size_at >= 0 else 0,
            float(words[time_at]) if time_at >= 0 else nan,
            float(words[rate_at]) * rate_unit if rate_at >= 0 else nan,
            float(words[low_at]) if low_at >= 0 else nan,
            float(words[high_at]) if high_at >= 0 else nan,
            (0 if words[check_at] in ("Pass", "0", "0.00") else 1) if check_at >= 0 else nan,
        )

    return read
