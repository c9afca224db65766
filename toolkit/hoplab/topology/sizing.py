"""Reading a topology's size from its spec."""

from hoplab.errors import UsageError
from hoplab.specs import Spec

MAX_RANKS = 2**30  # Programs and the simulator number ranks with 32-bit integers.
MAX_AXES = 30  # Any more sides of two or longer would pass MAX_RANKS.


def whole(spec: Spec, what: str, text: str, least: int = 1, most: int = MAX_RANKS) -> int:
    if not (text.isdecimal() and len(text) <= len(str(MAX_RANKS)) and least <= int(text) <= most):
        raise UsageError(f"{what} is {text!r} in {str(spec)!r}. Give a whole number from {least} to {most}.")
    return int(text)


def option(spec: Spec, key: str, least: int = 1, most: int = MAX_RANKS) -> int | None:
    return whole(spec, key, spec.options[key], least, most) if key in spec.options else None


def counted(spec: Spec, ranks: int | None) -> int | None:
    """The ranks of a topology that is written like `ring:8`, or else those asked for."""
    spec.allow(())
    return whole(spec, "the number of ranks", spec.argument) if spec.argument else ranks
