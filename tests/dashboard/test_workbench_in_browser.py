import re

from playwright.sync_api import expect

from hoplab import resources
from hoplab.dashboard.presets import FIRST_APIS


def test_a_newcomer_runs_stops_and_reloads_the_workbench(open_notebook):
    notebook = open_notebook(resources.notebooks() / "00_workbench.ipynb")
    notebook.page.keyboard.press("Shift+Enter")
    output = notebook.output(0)
    status = output.locator(".hl-status")

    def button(name):
        return output.get_by_role("button", name=name, exact=True)

    def points():
        assert "failed" not in (text := status.inner_text()), text
        return sum(series["points"] for series in notebook.plot(output).values())

    # Measured points stream in while the kernel stays free, and Stop keeps them.
    output.get_by_role("slider").last.press("End")  # Large sizes, so that the run cannot finish before Stop.
    notebook.until(lambda: "64MiB" in notebook.evaluate("repr(bench.study)"), "the new sizes")
    button("Run").click()
    first = notebook.until(points, "the first point")
    notebook.until(lambda: points() > first, "further points")
    assert notebook.evaluate("len(bench.results)") > first
    button("Stop").click()
    expect(status).to_contain_text("Stopped")
    kept = notebook.evaluate("bench.results.table[['origin', 'verified']].values.tolist()")
    assert first < len(kept) < notebook.evaluate("len(bench.study.points())")
    assert all(row == ["measured", True] for row in kept)
    notebook.until(lambda: points() == len(kept), "each finished point, once")
    assert list(notebook.plot(output)) == list(FIRST_APIS)

    # The next run starts clean, and what the legend hides is Python's to remember.
    button("Alltoall on topologies").click()
    expect(button("simulated")).to_have_attribute("aria-pressed", "true")
    expect(button("comm")).to_be_disabled()
    button("Run").click()
    expect(status).to_contain_text("Done")
    total = notebook.evaluate("len(bench.study.points())")
    notebook.until(lambda: points() == total, "the simulated points")
    output.locator(".bk-label").get_by_text("mesh:8x8").click()
    button("Bandwidth").click()
    expect(button("Bandwidth")).to_have_attribute("aria-pressed", "true")
    expect(output.locator(".hl-still")).to_have_attribute("alt", re.compile("alltoall"))

    notebook.reload()
    notebook.until(lambda: points() == total, "the restored plot")
    assert [label for label, series in notebook.plot(output).items() if not series["visible"]] == ["mesh:8x8"]
    expect(status).to_contain_text("Done")
    expect(output.locator(".hl-still")).to_be_hidden()
    assert "image/png" in notebook.saved().cells[0].outputs[-1].data
    button("Table").click()
    expect(output.locator(".hl-table tbody tr")).to_have_count(total)
