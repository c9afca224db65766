"""`hoplab grade`: the marks of a folder of submitted labs."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from hoplab.errors import UsageError
from hoplab.units import parse_size

LONGEST_SECONDS = 86_400


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Holds the notebooks, at any depth.")],
    output: Annotated[Path | None, typer.Option(help="Write the CSV here, and not to stdout.")] = None,
    time_limit: Annotated[float, typer.Option(help="Seconds for each notebook.")] = 240,
    memory_limit: Annotated[str, typer.Option(help="For each notebook, with its engines.")] = "4GiB",
) -> None:
    """Run the submitted labs in a folder, check their exercises anew, and print the marks as CSV.

    Submissions are programs, and run with your rights: use a container, or an account that owns nothing.
    """
    from hoplab.course import grading
    from hoplab.formats.output import as_csv, check_writable, write_file

    if not 0 < time_limit <= LONGEST_SECONDS:
        raise UsageError(
            f"--time-limit is {time_limit:g}. Give seconds, above 0 and up to {LONGEST_SECONDS}."
        )
    memory_bytes, paths = parse_size(memory_limit), grading.submissions(folder)
    if output and check_writable(output).suffix == ".ipynb":
        raise UsageError(f"--output {output} would put the marks in a notebook's place. Name a .csv file.")
    grades = []
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for place, path in enumerate(paths, start=1):
            grades.append(
                each := grading.grade(path, str(path.relative_to(folder)), time_limit, memory_bytes)
            )
            score = f"{sum(each.marks.values())} of {len(each.marks)}, " * bool(each.marks)
            print(f"hoplab: {place}/{len(paths)} {each.file!r}: {score}{each.status}", file=sys.stderr)
    finally:  # After Ctrl-C or SIGTERM too, what has been graded is kept.
        signal.signal(signal.SIGTERM, before)
        if grades and output:
            write_file(output, as_csv(grading.table(grades)).encode())
        elif grades:
            print(as_csv(grading.table(grades)), end="")
