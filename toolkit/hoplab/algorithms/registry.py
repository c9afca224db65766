"""The algorithms that hoplab knows: those in this folder, and any that a user adds."""

import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from hoplab.algorithms.fingerprint import code_fingerprint
from hoplab.errors import UsageError, unknown_name
from hoplab.schedule import collectives
from hoplab.schedule.builder import Builder, check_ranks
from hoplab.schedule.cost import Cost, counted_cost
from hoplab.schedule.schedule import Schedule
from hoplab.specs import Spec

__all__ = ["Algorithm", "Cost", "algorithm", "build", "check", "cost", "fingerprint", "get", "names"]

RESERVED = ("auto", "all")

Writer = TypeVar("Writer", bound=Callable[..., None])


@dataclass(frozen=True, eq=False)
class Algorithm:
    operation: str
    name: str
    write: Callable[..., None]
    formula: Callable[..., Cost] | None
    defaults: dict[str, int]

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.write) or "").split("\n\n")[0].split())

    @property
    def built_in(self) -> bool:
        return self.write.__module__.startswith(f"{__package__}.")

    def options(self, spec: str) -> dict[str, int]:
        """The defaults, with what a spec such as `knomial:radix=8` changes."""
        parsed = Spec.parse(spec)
        parsed.allow(self.defaults)
        if parsed.argument:
            remedy = f"Write {self.name}:{next(iter(self.defaults))}=N." if self.defaults else "Leave it out."
            raise UsageError(f"cannot read {parsed.argument!r} in {spec!r}. {remedy}")
        for key, value in parsed.options.items():
            if not (value.isdecimal() and len(value) < 10 and int(value) > 0):
                raise UsageError(f"cannot read {key}={value} in {spec!r}. Give a whole number from 1.")
        return self.defaults | {key: int(value) for key, value in parsed.options.items()}


_ALGORITHMS: dict[str, dict[str, Algorithm]] = {operation: {} for operation in collectives.COLLECTIVES}


def algorithm(operation: str, *, cost: Callable[..., Cost] | None = None) -> Callable[[Writer], Writer]:
    """Register a function of a Builder as an algorithm, under the function's name.

    Its further parameters, with whole numbers as defaults, are its options. `cost(p, m, **options)` is its
    formula for `p` ranks and a size of `m` bytes; without one, the cost is counted from the schedule.
    Defining a name again replaces it, unless it is built in.
    """
    if not isinstance(operation, str):
        raise UsageError('an algorithm must name its collective. Write @algorithm("bcast").')
    collectives.get(operation)

    def register(write: Writer) -> Writer:
        name = write.__name__.lower()
        entry = Algorithm(operation, name, write, cost, _defaults(write))
        if not entry.built_in:
            _scan()
            known = _ALGORITHMS[operation].get(name)
            if name in RESERVED or (known and known.built_in):
                raise UsageError(f"the name {name!r} is taken for {operation}. Rename the function.")
        _ALGORITHMS[operation][name] = entry
        return write

    return register


def _defaults(write: Callable[..., None]) -> dict[str, int]:
    parameters = list(inspect.signature(write).parameters.values())
    if not parameters or any(type(option.default) is not int for option in parameters[1:]):
        raise UsageError(
            f"cannot call {write.__name__} as an algorithm. Let it take a plan, and then only options with "
            f"whole numbers as defaults: def {write.__name__}(plan, radix=2)."
        )
    return {option.name: option.default for option in parameters[1:]}


@cache
def _scan() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")


def names(operation: str) -> list[str]:
    collectives.get(operation)
    _scan()
    return sorted(_ALGORITHMS[operation])


def get(operation: str, spec: str) -> Algorithm:
    name, known = Spec.parse(spec).name, names(operation)
    if name not in known:
        raise unknown_name("algorithm", name, known, where=operation)
    return _ALGORITHMS[operation][name]


def check(operation: str, spec: str) -> None:
    """Raise UsageError for an unknown name or option, without building anything."""
    get(operation, spec).options(spec)


def fingerprint(operation: str, spec: str) -> str:
    """A hash that changes with the algorithm's code, its helpers and the globals that they use."""
    return code_fingerprint(get(operation, spec).write)


def build(operation: str, spec: str, ranks: int, root: int = 0) -> Schedule:
    """The schedule of an algorithm. It raises UnsupportedError if it cannot work on so many ranks."""
    entry = get(operation, spec)
    plan = Builder(operation, ranks, root)
    entry.write(plan, **entry.options(spec))
    return plan.schedule()


def cost(operation: str, spec: str, ranks: int, size_bytes: int) -> Cost:
    """The cost of an algorithm by its formula, for a size in OSU's convention."""
    entry = get(operation, spec)
    options = entry.options(spec)
    check_ranks(ranks)
    if entry.formula is None or ranks == 1:
        return counted_cost(build(operation, spec, ranks), size_bytes)
    return entry.formula(int(ranks), size_bytes, **options)
