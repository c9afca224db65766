import pytest

import hoplab as hl
from hoplab.dashboard.choice import Choice
from hoplab.study.store import Store, default_path

MODELLED = Choice(origin=("modelled",), size=(8, 32))


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("HOPLAB_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    bench = hl.workbench()
    bench._controls.choose(MODELLED)
    bench._tab_chips.click("Past runs")
    return bench


def ask(bench, action, name):
    bench._tab.listing.receive({"action": action, "name": name})
    return " ".join(text for text, _ in bench._tab.listing.notes)


def test_every_run_is_stored_and_can_be_overlaid_reopened_and_deleted(bench):
    bench.run()
    bench._controls.choose(Choice(origin=("modelled",), size=(8, 16)))
    bench.run()
    bench.run()
    assert hl.load().table.groupby("run").size().to_dict() == {1: 3, 2: 2, 3: 2}
    ask(bench, "overlay", "run 1")
    assert list(bench._tab.curves.drawing.sources) == ["this run", "run 1"]
    ask(bench, "open", "run 1")
    assert len(bench.results) == 3
    ask(bench, "delete", "run 1")
    assert bench._tab.curves.drawing is None
    assert [entry["name"] for entry in bench._tab.listing.entries][:2] == ["run 3", "run 2"]
    assert "no longer there" in ask(bench, "open", "run 1")


def test_an_unfinished_run_is_resumed(bench):
    bench.run()
    Store(default_path()).add(1, {}, "running")  # As a kill leaves it.
    bench.run()
    assert "had 3 points already" in bench._bar.status.value
    assert [run.state for run in Store(default_path()).runs()] == ["done"]


def test_a_damaged_store_is_left_alone_and_stops_no_run(bench):
    default_path().parent.mkdir()
    default_path().write_text("not a database")
    assert len(bench.run()) == 3
    assert "not being stored" in bench._bar.status.value
    assert default_path().read_text() == "not a database"


def test_saving_overwrites_nothing(bench):
    bench.run()
    assert "hoplab-results-1.csv" in ask(bench, "save", "csv")
    assert "hoplab-results-2.csv" in ask(bench, "save", "csv")
    assert len(hl.read("hoplab-results-2.csv")) == 3
