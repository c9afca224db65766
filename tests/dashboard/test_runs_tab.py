from pathlib import Path

import pytest
from playwright.sync_api import expect

import hoplab as hl
from hoplab.dashboard.choice import Choice
from hoplab.study.store import Store, default_path

DATA = Path(__file__).parents[1] / "formats" / "data"
MODELLED = Choice(origin=("modelled",), size=(8, 32))


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("HOPLAB_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    bench = hl.workbench()
    bench._controls.choose(MODELLED)
    bench._tab_chips.click("Runs and files")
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


def test_uploads_of_any_size_are_plotted_and_bad_ones_explained(open_notebook, tmp_path):
    notebook = open_notebook("import hoplab as hl\nbench = hl.workbench()\nbench")
    output = notebook.run_cell(0)
    output.get_by_role("button", name="Runs and files").click()
    noise = "a line from the job's script\n" * 400_000  # More than Jupyter takes in one message.
    (log := tmp_path / "<i>job.log").write_text(noise + (DATA / "netpipe-console.log").read_text())
    output.get_by_label("ranks", exact=True).last.fill("2")
    output.locator("input[type=file]").set_input_files([log, DATA / "topology.conf", DATA / "netpipe.out"])
    expect(output.locator(".hl-library .hl-error")).to_contain_text("describes a network")
    plotted = {name: {"points": 3, "visible": True} for name in (log.name, "netpipe.out")}
    notebook.until(lambda: notebook.plot(output.locator(".hl-library")) == plotted, "both files' curves")
    assert notebook.evaluate("bench.results.table.ranks.tolist()") == [2] * 6
    output.get_by_role("group", name=log.name).get_by_role("button", name="Overlay").click()
    notebook.until(lambda: notebook.evaluate("len(bench.results)") == 3, "the overlay to go")
