"""`hoplab report`: a page or a figure from stored or imported results."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hoplab.errors import UsageError
from hoplab.formats.output import as_csv, check_writable


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", show_default=False)],
    html: Annotated[
        Path | None,
        typer.Option(
            "--html", "--output", "-o", metavar="FILE", help="The page. Default: FILE's name + .html"
        ),
    ] = None,
    figure: Annotated[Path | None, typer.Option(metavar="FILE", help="A figure: .svg, .pdf or .png.")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the table, as CSV.")] = False,
    title: Annotated[str | None, typer.Option(help="The page's title.")] = None,
    x: Annotated[str | None, typer.Option("--x", help="The figure's axis: size or ranks.")] = None,
    y: Annotated[str, typer.Option("--y", help="The figure's quantity: time or bandwidth.")] = "time",
    width: Annotated[float, typer.Option(help="The figure's width in inches.")] = 6.5,
) -> None:
    """Write one offline HTML page, or a figure for a paper, from stored results or benchmarks' output.

    Several files, such as those of a class, make one report.
    """
    from hoplab.study.opening import open_any

    results = open_any(*files)
    if not (html or figure or csv):
        html = Path(f"{files[0].stem}.html")
    for target in filter(None, (html, figure)):
        if check_writable(target).resolve() in [file.resolve() for file in files]:
            raise UsageError(f"{target} is one of the files to read, and would be lost. Choose another name.")
    if html and html.suffix.lower() in (".svg", ".pdf", ".png") and not figure:
        html, figure = None, html
    if figure:
        results.save_figure(figure, x, y, width)
        print(f"hoplab: wrote {figure}", file=sys.stderr)
    if html:
        from hoplab.dashboard.report import report

        report(results, html, title)
        print(f"hoplab: wrote {html}", file=sys.stderr)
    if csv:
        sys.stdout.write(as_csv(results.table))
