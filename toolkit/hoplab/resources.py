"""The notebooks and datasets that come with hoplab, in a checkout or in an installed wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def notebooks() -> Path:
    return _folder("notebooks")


def datasets() -> Path:
    return _folder("datasets")


def _folder(name: str) -> Path:
    """A wheel has the folder inside the package; a checkout has it beside toolkit/."""
    packaged = _PACKAGE / name
    return packaged if packaged.is_dir() else _PACKAGE.parents[1] / name
