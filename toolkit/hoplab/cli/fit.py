"""`hoplab fit`: the regimes of a ping-pong curve."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hoplab.cli.tables import aligned
from hoplab.errors import UsageError
from hoplab.units import format_size, format_time


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Stored results, or a benchmark's output.")],
    where: Annotated[
        list[str] | None, typer.Option(help="Pick one of several curves, as in api=bip.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, which --network reads.")] = False,
) -> None:
    """Find the latency and bandwidth of each regime of a ping-pong curve."""
    from hoplab.study.fitting import fit

    if wrong := [
        choice for choice in where or [] if "=" not in choice or choice.startswith(("name=", "results="))
    ]:
        raise UsageError(f"cannot read --where {wrong[0]}. Write a column and its value, as in api=bip.")
    network = fit(file, file.name, **dict(choice.split("=", 1) for choice in where or []))
    if as_json:
        print(json.dumps(network.describe(), indent=2))
        return
    rows = [
        (
            format_size(regime.from_bytes),
            format_time(regime.startup_ns / 1e3),
            f"{regime.byte_ns:.4g}",
            f"{1e3 / regime.byte_ns:,.0f}" if regime.byte_ns else "",
        )
        for regime in network.regimes
    ]
    print(aligned([("from", "α", "β, ns a byte", "1/β, MB/s"), *rows]))
    print(f"{network.source} Errors: median {network.median_error:.1%}, worst {network.worst_error:.1%}.")
    if network.warm_up_bytes:
        print(f"Left out as warm-up: {', '.join(map(format_size, network.warm_up_bytes))}.")
