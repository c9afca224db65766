from playwright.sync_api import expect

# How many channels the network's figure shows in use, as BokehJS has them.
USED = """() => [...(globalThis.Bokeh?.index ?? [])]
  .filter((view) => view.model.type == "Figure" && !view.el.closest(".hl-pending"))
  .flatMap((view) => view.model.renderers)
  .find((renderer) => renderer.data_source.data.heat)
  ?.data_source.data.heat.filter((heat) => heat >= 0).length"""


def test_a_student_steps_through_a_schedule_and_changes_the_topology(open_notebook):
    notebook = open_notebook("import hoplab as hl\nhl.workbench()")
    output = notebook.run_cell(0)
    output.get_by_role("button", name="Topologies", exact=True).click()
    panel = output.locator(".hl-topologies")
    expect(panel.locator(".hl-headline")).to_contain_text("on mesh:4x4, simulated")
    notebook.until(lambda: notebook.page.evaluate(USED) == 48, "all of the mesh's channels")

    panel.get_by_role("slider").press("ArrowRight")
    expect(panel.locator(".hl-caption")).to_contain_text("Step 1 of 15: 16 messages")
    notebook.until(lambda: notebook.page.evaluate(USED) == 16, "the first step's channels")

    panel.get_by_label("Topology").select_option(label="hypercube")
    expect(panel.locator(".hl-headline")).to_contain_text("No time is lost")
    notebook.until(lambda: notebook.page.evaluate(USED) == 64, "all of the hypercube's channels")
    expect(panel.locator("tr[aria-current=true]")).to_contain_text("hypercube")
    expect(panel.locator("tr", has_text="ring")).to_be_visible()
