from playwright.sync_api import expect

from hoplab.apps.atlas import terrain

# Where the picture on show lies on the map, by BokehJS's own account.
SHOWN = """() => {
  const data = globalThis.Bokeh?.documents.at(-1)?.get_model_by_name("shown").data;
  return data?.url.length ? { x: data.x[0], y: data.y[0], width: data.w[0], height: data.h[0] } : null;
}"""


def test_a_user_zooms_pans_and_changes_the_threads(open_notebook, cut):
    folder = cut(side=256, image=terrain.paint(7, 4600, 1500, 2048, 1280))
    (folder / "0_1.jpg").unlink()
    notebook = open_notebook(f"import hoplab as hl\nchart = hl.atlas({str(folder)!r})\nchart")
    page, output = notebook.page, notebook.run_cell(0)

    def shown(condition, what):
        return notebook.until(lambda: (box := page.evaluate(SHOWN)) and condition(box) and box, what)

    shown(lambda box: box == {"x": 0, "y": 0, "width": 2048, "height": 1280}, "the whole map")
    expect(output.locator(".hl-note")).to_contain_text("0_1.jpg is missing")
    expect(output.locator(".hl-frame-time")).to_contain_text("s")
    expect(output.locator(".hl-side td:first-child")).to_have_text(["engine 0", "engine 1"])

    area = output.locator(".hl-bridge").bounding_box()
    x, y = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
    page.mouse.move(x, y)
    page.mouse.wheel(0, -260)
    before = shown(lambda box: box["width"] < 1500, "a closer view")
    assert abs(before["width"] / before["height"] - area["width"] / area["height"]) < 0.05
    page.mouse.down()
    page.mouse.move(x - 200, y - 100, steps=10)
    page.mouse.up()
    scale = before["width"] / area["width"]
    shown(
        lambda box: (
            abs(box["x"] - before["x"] - 200 * scale) + abs(box["y"] - before["y"] - 100 * scale) < 10
        ),
        "the view that the drag led to",
    )

    output.get_by_role("button", name="8", exact=True).click()
    notebook.until(lambda: notebook.evaluate("chart.threads") == 8, "eight threads")
    assert "data:image/jpeg" in notebook.saved().cells[0].outputs[-1].data["text/html"]
    notebook.reload()
    shown(lambda box: box["width"] == 2048, "the map after a reload")
