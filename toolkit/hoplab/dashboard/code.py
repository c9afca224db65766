"""The Python and the command line that give what is on screen."""

import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from hoplab.plots.patience import module

LINE_CHARACTERS = 88


@dataclass(frozen=True)
class Code:
    python: str  # `import hoplab as hl` goes without saying.
    shell: str

    def then(self, *lines: str) -> "Code":
        return Code("\n".join((self.python, *lines)), self.shell)


def literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def call(function: str, *args: Any, **keywords: Any) -> str:
    parts = [*map(literal, args), *(f"{name}={literal(value)}" for name, value in keywords.items())]
    line = f"{function}({', '.join(parts)})"
    return (
        line
        if len(line) <= LINE_CHARACTERS
        else "\n".join((f"{function}(", *(f"    {p}," for p in parts), ")"))
    )


def command(name: str, options: Mapping[str, Any]) -> str:
    lines = [f"hoplab {name}"]
    for option, given in options.items():
        values = [str(value) for value in (given if isinstance(given, list) else [given])]
        repeated = option in ("topology", "network") or any(":" in value for value in values)
        for value in values if repeated else [",".join(values)]:
            word = f"--{option} {shlex.quote(value)}"
            if len(lines[-1]) + len(word) > LINE_CHARACTERS:
                lines.append(" ")
            lines[-1] += f" {word}"
    return " \\\n".join(lines)


def running(fields: Mapping[str, Any], own_lab: bool = False) -> Code:
    """Leaves a study's `results`."""
    run = "lab.run(study)  # On the Lab that the workbench was given." if own_lab else "hl.run(study)"
    return Code(f"{call('study = hl.Study', **fields)}\nresults = {run}", command("run", fields))


def highlighted(python: str) -> str:
    return highlight(python, PythonLexer(), HtmlFormatter(cssclass="hl-code"))


def script(code: Code) -> str:
    """The Python, with all its imports at the top."""
    lines: Iterable[str] = code.python.splitlines()
    imports = sorted({line for line in lines if line.startswith("from ")})
    return "\n".join(("import hoplab as hl", *imports, "", *(line for line in lines if line not in imports)))


class CodeView(anywidget.AnyWidget):
    """Two listings, each with a button that copies it."""

    _esm = module(Path(__file__).with_suffix(".js"))

    python_html: traitlets.Unicode = traitlets.Unicode().tag(sync=True)
    shell: traitlets.Unicode = traitlets.Unicode().tag(sync=True)

    def show(self, code: Code) -> None:
        with self.hold_sync():
            self.python_html, self.shell = highlighted(script(code)), code.shell
