"""`hoplab import`: other benchmarks' output as hoplab's table."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hoplab.formats.output import as_csv


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", show_default=False)],
    csv: Annotated[bool, typer.Option("--csv", help="Print every column, as CSV.")] = False,
    ranks: Annotated[int | None, typer.Option(help="The ranks, where a file does not state them.")] = None,
    operation: Annotated[str | None, typer.Option(help="Likewise the operation.")] = None,
    api: Annotated[str | None, typer.Option(help="A name for the library, such as openmpi.")] = None,
    network: Annotated[str | None, typer.Option(help="A name for the network, such as edr.")] = None,
) -> None:
    """Read the output of OSU, Intel MPI Benchmarks, NetPIPE or nccl-tests, CSV, or stored results.

    The format is known from the content, and several files make one table.
    """
    from hoplab.cli import tables
    from hoplab.study.opening import open_any

    table = open_any(*files, ranks=ranks, operation=operation, api=api, network=network).table
    sys.stdout.write(as_csv(table) if csv else tables.readable(table))
