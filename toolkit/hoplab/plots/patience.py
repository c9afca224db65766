"""The browser's half of a widget, made to survive a slow start."""

from pathlib import Path


def module(script: Path) -> str:
    """The `_esm` of a widget, from a file that defines `render`."""
    sources = (path.read_text(encoding="utf-8") for path in (Path(__file__).with_suffix(".js"), script))
    return "\n".join((*sources, "export default { initialize, render };"))
