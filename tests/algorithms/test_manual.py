import re
from pathlib import Path

import hoplab as hl
from hoplab.algorithms import registry
from hoplab.schedule.collectives import COLLECTIVES

MANUAL = (Path(__file__).parents[2] / "docs" / "collectives.md").read_text(encoding="utf-8")


def test_the_examples_run():
    for example in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(example, {"__name__": "__main__", "hl": hl})
    assert "backwards" in registry.names("allgather")


def test_every_algorithm_is_named():
    for operation in COLLECTIVES:
        for name in registry.names(operation):
            assert f"`{name}" in MANUAL or not registry.get(operation, name).built_in
