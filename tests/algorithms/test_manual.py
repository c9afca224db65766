import re
from pathlib import Path

from hoplab.algorithms import registry
from hoplab.schedule.collectives import COLLECTIVES

MANUAL = (Path(__file__).parents[2] / "docs" / "collectives.md").read_text(encoding="utf-8")


def test_the_example_registers_a_right_algorithm(monkeypatch):
    registry.names("allgather")
    monkeypatch.setitem(registry._ALGORITHMS, "allgather", dict(registry._ALGORITHMS["allgather"]))
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], {"__name__": "__main__"})
    assert "backwards" in registry.names("allgather")


def test_every_algorithm_is_named():
    for operation in COLLECTIVES:
        for name in registry.names(operation):
            assert f"`{name}" in MANUAL or not registry.get(operation, name).built_in
