import nbclient
import nbformat
import pytest

from hoplab.study.progress import Progress


@pytest.mark.parametrize(
    ("seconds_left", "text"),
    [(None, "3/8 points"), (7.2, "3/8 points, 8 s left"), (600, "3/8 points, 10 min left")],
)
def test_progress_reads_as_points_and_time_left(seconds_left, text):
    assert Progress("Measuring", 3, 8, seconds_left).count == text


def test_a_notebook_keeps_one_finished_bar_and_shows_results_as_a_table():
    code = "import hoplab as hl; hl.run(hl.Study(operation='bcast', origin='modelled', size='8,16'))"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    bar, results = nbclient.execute(notebook, timeout=120).cells[0].outputs
    assert bar.data["text/plain"] == "2/2 points · Done"
    assert '<progress value="2" max="2"' in bar.data["text/html"]
    assert "binomial" in results.data["text/html"]
