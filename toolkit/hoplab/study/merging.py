"""Several results as one table: a class's files, or an import beside a run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from hoplab.errors import UsageError
from hoplab.formats.text import FilePath
from hoplab.study.columns import column, stacked
from hoplab.study.results import Results


def merge(parts: Sequence[Results], names: Sequence[str | None] | None = None) -> Results:
    """`names` go to the column `source`, of the table and of the samples."""
    if len(parts) == 1:
        return parts[0]
    labels = names or [None] * len(parts)
    first = parts[0]
    return Results(
        first.study if all(part.study == first.study for part in parts) else None,
        first.machine if all(part.machine == first.machine for part in parts) else {},
        stacked([_named(part.table, name) for part, name in zip(parts, labels, strict=True)]),
        samples=stacked([_named(part.samples, name) for part, name in zip(parts, labels, strict=True)]),
        records=[record for part in parts for record in part.records],
        warnings=[warning for part in parts for warning in part.warnings],
    )


def listed_files(given: Iterable[FilePath | Iterable[FilePath]]) -> dict[str, Path]:
    """Each file once, by its name, or by its path where names repeat."""
    flat = [
        path
        for item in given
        for path in (item if isinstance(item, Iterable) and not isinstance(item, str | bytes) else [item])
    ]
    if not flat:
        raise UsageError("there is no file to read. Give at least one path.")
    try:
        paths = list(dict.fromkeys(map(Path, flat)))
    except TypeError:
        raise UsageError(f"{flat!r:.60} are not files' names. Give paths.") from None
    uses = Counter(path.name for path in paths)
    return {path.name if uses[path.name] == 1 else str(path): path for path in paths}


def _named(table: pd.DataFrame, name: str | None) -> pd.DataFrame:
    if name is None:
        return table
    if "source" not in table:
        return table.assign(source=column("source", [name] * len(table)))
    inner = table["source"].fillna(name)  # A merged table's CSV already has sources of its own.
    return table.assign(source=inner.where(inner == name, f"{name}: " + inner))
