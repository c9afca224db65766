"""`hoplab list`: the names that a study can use."""

from collections.abc import Callable
from inspect import getdoc
from typing import Annotated

import typer

from hoplab import topology
from hoplab.algorithms import registry as algorithms
from hoplab.apis.registry import APIS
from hoplab.cli.tables import aligned
from hoplab.errors import unknown_name
from hoplab.kernels.cases import OPERATIONS
from hoplab.predict import networks
from hoplab.specs import Spec

Rows = list[tuple[str, ...]]


def _algorithms() -> Rows:
    entries = [
        algorithms.get(operation, name)
        for operation, traits in OPERATIONS.items()
        if traits.collective
        for name in algorithms.names(operation)
    ]
    return [
        (
            entry.operation,
            str(Spec(entry.name, "", {k: str(v) for k, v in entry.defaults.items()})),
            entry.summary,
        )
        for entry in entries
    ]


KINDS: dict[str, Callable[[], Rows]] = {
    "operations": lambda: [(operation.name, operation.summary) for operation in OPERATIONS.values()],
    "apis": lambda: [(api.name, api.summary) for api in APIS.values()],
    "algorithms": _algorithms,
    "topologies": lambda: [(name, topology.summary(name)) for name in topology.names()],
    "networks": lambda: [(name, getdoc(networks.MAKERS[name]) or "") for name in networks.names()],
}


def command(
    kind: Annotated[str | None, typer.Argument(metavar="KIND", help=f"One of: {', '.join(KINDS)}.")] = None,
) -> None:
    """List the operations, APIs, algorithms, topologies and networks."""
    if kind is None:
        sections = (f"{name}:\n{aligned(('', *row) for row in rows())}" for name, rows in KINDS.items())
        print(*sections, sep="\n", end="")
    elif kind.lower() in KINDS:
        print(aligned(KINDS[kind.lower()]()), end="")
    else:
        raise unknown_name("list", kind, KINDS)
