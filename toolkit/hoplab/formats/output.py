"""Writing files for people: whole or not at all, and with users' text kept as text."""

import os
from contextlib import closing, suppress
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING

from hoplab.errors import UsageError
from hoplab.formats.text import SQLITE, FilePath

if TYPE_CHECKING:
    import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(table: "pd.DataFrame") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which `as_typed` takes off."""
    safe = table.rename(columns=_inert)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        if any(_inert(cell) is not cell for cell in safe[name].unique()):
            safe[name] = safe[name].map(_inert)
    return safe.to_csv(index=False, lineterminator="\n")


def as_typed(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell) else cell


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell


def _is_formula(cell: str) -> bool:
    return cell.lstrip("' \n").startswith(FORMULA_STARTS)


def check_writable(path: FilePath) -> Path:
    """For use before long work, whose result would otherwise have nowhere to go."""
    target = Path(path).expanduser()
    with suppress(OSError):
        if target.is_file():
            with closing(target.open("rb")) as file:
                if file.read(len(SQLITE)) == SQLITE:
                    raise UsageError(
                        f"{path} holds stored results, which would be lost. Choose another name."
                    )
    if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
        raise UsageError(f"cannot write {path}. Give a file's name, in a folder that exists and is writable.")
    return target


def write_file(path: FilePath, content: bytes) -> None:
    """A failure, such as a full disk, leaves the old file as it was."""
    target = check_writable(path)
    try:
        if target.exists() and not target.is_file():  # Such as /dev/stdout.
            target.write_bytes(content)
            return
        target = target.resolve()
        draft = target.with_name(f".hoplab-{token_hex(4)}")
        try:
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another place.") from None
