import pytest
from playwright.sync_api import expect

from hoplab.dashboard.crossover import panel as panels
from hoplab.dashboard.crossover.cases import modes_of
from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs.crossover import Crossover


@pytest.fixture
def panel(monkeypatch):
    monkeypatch.setattr(panels, "RANKS", (4, 8, 16, 32))
    tab = Crossover(Session())
    assert tab.panel is None
    tab.update()
    return finished(tab.panel)


def finished(panel):
    if builder := panel.builder:
        builder.join()
    return panel


def fastest_row(panel):
    return next(row for row in panel.table.value.split("<tr") if "fastest" in row)


def test_sliders_reprice_without_building(panel):
    built = modes_of.cache_info()
    panel.startup_us.value = 0.001
    assert "&ensp;direct<" in fastest_row(panel) and "16 (cut)" in fastest_row(panel)
    panel.startup_us.value = 1000.0
    assert "direct<" not in fastest_row(panel).replace("then direct", "")
    assert modes_of.cache_info() == built


def test_the_fat_tree_shows_the_known_crossovers(panel):
    line = panel.maps["fat tree"].pure_crossovers.data
    assert dict(zip(line["x"], line["y"], strict=True)) == pytest.approx(
        {2: 1, 3: 1.25, 4: 17 / 11, 5: 49 / 26}
    )


@pytest.mark.parametrize("operation", ["bcast", "scatter", "gather", "allgather", "alltoall"])
def test_a_tap_opens_the_mode_of_its_region(panel, operation):
    panel.operations.click(operation)
    for network, chart in finished(panel).maps.items():
        regions = chart.regions.data
        for ranks, bottom, top, name in zip(
            *map(regions.get, ("ranks", "bottom", "top", "mode")), strict=True
        ):
            if bottom < top:
                panel.tap(network, ranks, (bottom * top) ** 0.5)
                panel.step.value = panel.step.max
                assert panel.opened.name == name
                assert f"step {panel.opened.steps} of {panel.opened.steps}:" in panel.caption.value
                assert len(panel.viewer.messages.data["xs"]) > 0


def test_the_map_answers_a_tap_and_a_slider_in_a_browser(open_notebook):
    small = "from hoplab.dashboard.crossover import panel; panel.RANKS = panel.RANKS[:4]"
    output = open_notebook(f"{small}\nimport hoplab as hl; hl.workbench()").run_cell(0)
    output.get_by_role("button", name="Direct or combining", exact=True).click()
    expect(output).to_contain_text("on mesh:4x4")
    expect(output).not_to_contain_text("building schedules")
    tree = output.locator(".bk-Row .bk-Figure:visible").nth(1)
    box = tree.bounding_box()
    tree.click(position={"x": box["width"] * 0.27, "y": 50})
    expect(output).to_contain_text("recursive halving on fattree:arity=2,levels=3")
    output.locator(".widget-hslider", has_text="tₛ =").get_by_role("slider").press("Home")
    expect(output.locator("tr", has_text="fastest")).to_contain_text("7 (ports)")
