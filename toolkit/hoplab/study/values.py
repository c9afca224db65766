"""The ways to give a field its values: one, a list, a comma list, a range, or `all`."""

import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from hoplab.errors import UsageError, unknown_name
from hoplab.topology import is_networkx
from hoplab.units import parse_sizes

Reader = Callable[[Any], list[Any]]  # From one item as it was given to the values that it stands for.

ALL = "all"
MOST_POINTS = 100_000  # An hour of measuring at the least: a larger study is a slip of the keyboard.

_OPTION = re.compile(r"\s*\w+\s*=")
_THOUSANDS = re.compile(r"\d,0\d\d(?!\d)")
# As in alpha=1,5us. With three digits it could be thousands, and is left to be refused.
_DECIMAL_COMMA = re.compile(r"(=\s*\d+),(?=(?:\d\d?|\d{4,})\s*[pnuµμm]?s\b)")
_WHOLE = re.compile(r"\s*(\d{1,19})\s*(?:\.\.\s*(\d{1,19})\s*)?")


def items(given: object) -> list[Any]:
    """What was given, as a flat list."""
    if isinstance(given, str):
        return split(given)
    if isinstance(given, np.ndarray):
        return items(given.tolist())
    if isinstance(given, range) and given[MOST_POINTS:]:
        raise UsageError(f"{given} has more than {MOST_POINTS:,} values. Choose fewer.")
    if isinstance(given, set | frozenset):
        return items(sorted(given, key=lambda item: (len(str(item)), str(item))))
    if isinstance(given, Iterable) and not isinstance(given, bytes | Mapping) and not is_networkx(given):
        return [item for member in given for item in items(member)]
    return [given]


def split(text: str) -> list[str]:
    """A list with commas or semicolons, in which an option belongs to the name before it.

    >>> split("ring, knomial:radix=4,segment=8KiB, bruck")
    ['ring', 'knomial:radix=4,segment=8KiB', 'bruck']
    """
    text = _DECIMAL_COMMA.sub(r"\1.", text)
    if _THOUSANDS.search(text):
        raise UsageError(f"a comma separates values, so {text!r} is unclear. Write numbers without commas.")
    parts: list[str] = []
    for part in filter(None, (part.strip() for part in re.split("[,;]", text))):
        if parts and ":" in parts[-1] and _OPTION.match(part):
            parts[-1] += f",{part}"
        else:
            parts.append(part)
    return parts


def is_all(item: object) -> bool:
    return isinstance(item, str) and item.lower() == ALL


def one_of(kind: str, choices: Callable[[], Iterable[str]]) -> Reader:
    """Reads a name in any letter case. `choices` is asked each time, since users add to registries."""

    def read(item: object) -> list[str]:
        known = list(choices())
        if is_all(item):
            return known
        if not isinstance(item, str) or item.lower() not in known:
            raise unknown_name(kind, item, known)
        return [item.lower()]

    return read


def whole(kind: str, least: int, most: int, doubling: bool = False) -> Reader:
    """Reads a number, or a range such as `0..3` with both ends included."""

    def read(item: object) -> list[int]:
        number = isinstance(item, Integral | str) and _WHOLE.fullmatch(str(item))
        first, last = (int(number[1]), int(number[2] or number[1])) if number else (-1, -1)
        if not least <= first <= last <= most:
            raise UsageError(
                f"{kind} cannot be {item!r}. Give a whole number from {least} to {most:,}, "
                "or a rising range such as 2..16."
            )
        return parse_sizes(f"{first}..{last}") if doubling else items(range(first, last + 1))

    return read
