"""Sizes and times as people write and read them."""

import re
from fractions import Fraction
from numbers import Integral

from hoplab.errors import UsageError

_QUANTITY = re.compile(r"\s*((?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][-+]?\d{1,2})?)\s*([^\d\s]*)\s*")
_BYTES_PER = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("", 1024))
}
_NS_PER = {"ps": 1e-3, "ns": 1.0, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9}


def parse_size(size: int | str) -> int:
    """Bytes from `8`, `64KiB` or `1MB`. A bare `K`, `M` or `G` is binary."""
    if isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 0:
        return int(size)
    match = _QUANTITY.fullmatch(size) if isinstance(size, str) else None
    if match and match[2].lower() in _BYTES_PER:
        size_bytes = Fraction(match[1]) * _BYTES_PER[match[2].lower()]
        if size_bytes.denominator == 1:
            return int(size_bytes)
    raise UsageError(f"cannot read the size {size!r}. Give whole bytes, such as 8, 64KiB or 1MB.")


def parse_sizes(sizes: int | str) -> list[int]:
    """One size, or the doubling steps of a range such as `8B..1MiB`, both ends included."""
    if not (isinstance(sizes, str) and ".." in sizes):
        return [parse_size(sizes)]
    size, last = map(parse_size, sizes.split("..", 1))
    if size > last:
        raise UsageError(f"the size range {sizes!r} runs backwards. Put the smaller size first.")
    steps = []
    while size < last:
        steps.append(size)
        size = max(1, 2 * size)
    return [*steps, last]


def parse_time_ns(time: str) -> float:
    """Nanoseconds from `2.5us` or `6ns`. Only zero may go without a unit."""
    match = _QUANTITY.fullmatch(time)
    if match and (match[2].lower() in _NS_PER or (not match[2] and float(match[1]) == 0)):
        return float(match[1]) * _NS_PER.get(match[2].lower(), 0.0)
    raise UsageError(f"cannot read the time {time!r}. Give a number and a unit, such as 2.5us or 6ns.")


def format_size(size_bytes: float) -> str:
    """`65536` as `64 KiB`."""
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size_bytes >= 1024**power:
            return f"{size_bytes / 1024**power:.4g} {unit}"
    return f"{size_bytes:.4g} B"


def format_time(time_us: float) -> str:
    """`0.0512` as `51.2 ns`."""
    rounded = float(f"{time_us:.3g}")
    for scale, unit in ((1e6, "s"), (1e3, "ms"), (1.0, "µs")):
        if rounded >= scale:
            return f"{rounded / scale:g} {unit}"
    return f"{rounded * 1e3:g} ns"
