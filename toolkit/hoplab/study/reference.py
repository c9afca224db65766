"""The results that come with hoplab, so that there is something to look at before any engine starts."""

from pathlib import Path

from hoplab import resources
from hoplab.errors import unknown_name
from hoplab.study.results import Results
from hoplab.study.store import Store


def folder() -> Path:
    return resources.datasets() / "results"


def preview() -> Path:
    return folder() / "preview.svg"


def names() -> list[str]:
    """Each is also a study in datasets/studies."""
    return sorted(path.stem for path in folder().glob("*.db"))


def load(name: str) -> Results:
    if name not in names():
        raise unknown_name("reference result", name, names())
    return Store(folder() / f"{name}.db").results()


def question(name: str) -> str:
    """The comment that opens its study."""
    study = resources.datasets() / "studies" / f"{name}.toml"
    return study.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
