import pandas as pd
from playwright.sync_api import expect

from hoplab.dashboard.cluster.matrix import CROWDED, matrices

CELL = """
import hoplab as hl

hl.workbench(hl.Lab(islands=[hl.Island("east", 2, gateways=1), hl.Island("west")]))
"""


def test_the_grids_shade_slow_pairs_and_keep_names_as_text():
    alike = {
        "host": "<b>",
        "peer_host": "h",
        "island": "",
        "peer_island": "",
        "transport": "tcp",
        "gateways": 0,
    }
    flags = {"oversubscribed": True, "disturbed": False}
    rows = [(0, 1, 1.0, 5000.0), (0, 2, 100.0, 5000.0), (1, 2, 10.0, 5000.0)]
    table = pd.DataFrame(rows, columns=["rank", "peer", "latency_us", "bandwidth_mb_s"])
    latency, bandwidth = matrices(table.assign(**alike, **flags)).split("</table>")[:2]
    assert [latency.count(f"shade: {shade}") for shade in ("0.00", "0.50", "1.00")] == [2, 2, 2]
    assert bandwidth.count("shade: 0.00") == bandwidth.count(">5,000<") == 6
    assert "<b>" not in latency
    assert CROWDED in matrices(table.assign(**alike, **flags))


def test_the_tab_measures_every_pair_and_flat_against_hierarchical(open_notebook):
    notebook = open_notebook(CELL)
    notebook.page.keyboard.press("Shift+Enter")
    output = notebook.output(0)
    output.get_by_role("button", name="Cluster", exact=True).click()
    output.get_by_role("button", name="Measure", exact=True).click()
    panel = output.locator(".hl-cluster")
    status = panel.locator(".hl-status")
    notebook.until(lambda: status.locator(".hl-error").count() or "Done" in status.inner_text(), "the end")
    expect(status).to_have_text("Done.")
    ways = panel.locator("table").first.locator("td small").all_inner_texts()
    assert ways == ["shm", "tcp", "shm", "tcp +1", "tcp", "tcp +1"]
    curves = notebook.until(lambda: notebook.plot(panel), "the curves")
    assert {"hierarchical", "recursive_doubling"} <= {label.partition(":")[0] for label in curves}
