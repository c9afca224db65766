"""nccl-tests. The time is the out-of-place one, and the printed size is that of the whole buffer."""

import re
from collections.abc import Iterator
from math import nan
from typing import Any

from hoplab.formats.benchmarks.base import BLOCKWISE, Figures, Heading, RowReader

MARKS = ("nThread", "algbw")

_LINE = re.compile(
    r"#(?:(?P<start> nThread )| +Rank +(?P<rank>\d{1,9}) "
    r"| +(?P<header>size +count +type\b.{0,300}algbw.{0,300})|(?P<end> Avg bus bandwidth))"
)
_PROGRAM = re.compile(
    r"(?:all_reduce|all_gather|reduce_scatter|alltoall|broadcast|reduce|sendrecv|scatter|gather|hypercube)$"
)
_CHATTER = re.compile(r"[^\s:]{1,64}:\d+:\d+ \[\d+\] NCCL ")
OPERATIONS = {"all_reduce": "allreduce", "all_gather": "allgather", "broadcast": "bcast"}
DTYPES = {"float": "float32", "double": "float64", "half": "float16"}
REDUCING = ("allreduce", "reduce", "reduce_scatter")
ROOTED = ("bcast", "reduce", "scatter", "gather")
REDUCTIONS = ("sum", "prod", "min", "max", "avg", "mulsum")
OLD_TOLERANCE = 1e-2  # Old versions print the largest error, and allow this much in half precision.


def headings(text: str) -> Iterator[Heading]:
    ranks, previous_end = None, 0
    title = None
    for match in _LINE.finditer(text):
        if match["start"]:
            ranks = None
            yield (title := Heading(match.end(), _facts(text, previous_end, match.start()), None))
        elif match["rank"]:
            ranks = max(ranks or 0, int(match["rank"]) + 1)
        elif match["end"]:
            yield Heading(match.end(), {}, None, expects_rows=False)
            title, ranks, previous_end = None, None, match.end()
        else:
            facts = (title.facts if title else _facts(text, previous_end, match.start())) | {"ranks": ranks}
            if title:
                title.expects_rows = False
            heading = Heading(match.end(), facts, None, restarts=True, tidy=_rejoin)
            heading.read_row = _reader(match["header"].split(), heading)
            yield heading
        previous_end = previous_end if match["rank"] else match.end()


def _facts(text: str, start: int, end: int) -> dict[str, Any]:
    """Recent versions name their program, and a job's log may have the command."""
    before = text[start:end].split("_perf")[:-1]
    named = {match[0] for part in before if (match := _PROGRAM.search(part[-20:]))}
    if len(named) > 1 and "test starting" in before[-1]:
        named = {match[0] for match in [_PROGRAM.search(before[-1][-20:])] if match}
    if len(named) != 1:
        return {"tool": "nccl-tests"}
    program = named.pop()
    return {"tool": "nccl-tests", "benchmark": program, "operation": OPERATIONS.get(program, program)}


def _reader(names: list[str], heading: Heading) -> RowReader | None:
    """A row's type, reduction and root go to the heading's facts. Old versions leave some cells blank."""
    first = next((index for index, name in enumerate(names) if name.endswith("time")), None)
    if first is None or len(names) - first < 4:
        return None
    figures, counts_wrong = len(names) - first, "#wrong" in names
    facts = heading.facts
    operation, ranks = facts.get("operation"), facts["ranks"]
    kind: list[str] = []

    def read(words: list[str]) -> Figures:
        nonlocal kind
        if not 3 <= len(words) - figures <= first or "." not in words[1 - figures]:
            raise ValueError(words)
        size, count, time_us, check = int(words[0]), int(words[1]), float(words[-figures]), words[3 - figures]
        wrong = (
            nan if check == "N/A" else float(check) if counts_wrong else float(check) > OLD_TOLERANCE or nan
        )
        if words[2:-figures] != kind:
            kind = words[2:-figures]
            heading.facts = facts | _kind(kind, operation)
        if operation in BLOCKWISE and ranks:
            block = size // ranks
        elif operation in (None, *BLOCKWISE) and count and not heading.facts.get("reduction"):
            block = count * _item_bytes(kind[0], size // count)  # The count is that of one rank's block.
        else:
            block = size
        return size, block, time_us, nan, nan, nan, wrong

    return read


def _kind(words: list[str], operation: str | None) -> dict[str, Any]:
    facts: dict[str, Any] = {"dtype": DTYPES.get(words[0], words[0])}
    for word in words[1:]:
        if word in REDUCTIONS and operation in (None, *REDUCING):
            facts["reduction"] = word
        elif word.isdecimal() and len(word) < 10 and operation in (None, *ROOTED):
            facts["root"] = int(word)
    return facts


def _item_bytes(dtype: str, otherwise: int) -> int:
    bits = re.search(r"8|16|32|64", DTYPES.get(dtype, dtype))
    return int(bits[0]) // 8 if bits else otherwise


def _rejoin(lines: list[str]) -> None:
    """A row is printed in pieces as its test runs, so a line of NCCL's own can land inside it."""
    begun = ""
    for index, line in enumerate(lines):
        if "] NCCL " in line and (chatter := _CHATTER.search(line[:400])):
            begun, lines[index] = begun[:200] + line[: chatter.start()], ""
        elif begun:
            begun, lines[index] = "", f"{begun} {line}"
