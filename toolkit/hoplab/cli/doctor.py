"""`hoplab doctor`: what works on this machine, and how to mend what does not."""

from textwrap import indent
from typing import Annotated

import typer


def command(quick: Annotated[bool, typer.Option("--quick", help="Start no engines.")] = False) -> None:
    """Check this machine, and say how to mend what does not work.

    A line is ok, limited (hoplab works, with less) or FAILED. The exit status is 1 if any has failed.
    """
    from hoplab.cli.checkup import FAILED, findings

    failed = False
    for topic, (state, words, remedy) in findings(quick):
        lead = f"{state:8} {topic:12} "
        text = indent("\n".join(filter(None, [words, remedy and f"To mend: {remedy}"])), " " * len(lead))
        print(lead + text.lstrip(), flush=True)
        failed |= state == FAILED
    raise typer.Exit(int(failed))
