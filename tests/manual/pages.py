"""The manual's pages, and the examples in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCE = re.compile(r"^(`{3,})([^\n`]*)\n(.*?)^\1$", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    language: str
    sketch: bool  # It needs what CI lacks, so it is checked without being run.
    code: str
    line: int


def read(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def name_of(page):
    return str(page.relative_to(ROOT))


def examples(page):
    text, found = read(page), []
    for fence in _FENCE.finditer(text):
        language, *marks = fence[2].split() or [""]
        found.append(Example(language, "sketch" in marks, fence[3], text.count("\n", 0, fence.start(3)) + 1))
    return found


def prose(page):
    return _FENCE.sub("", read(page))
