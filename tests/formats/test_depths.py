import io
import random
import warnings

import numpy as np
import pandas as pd
import pytest

import hoplab as hl
from hoplab.formats.depths import read_depths

BAY = np.array([[np.nan, 2.5, 3, 1], [1.25, 4, 7.5, np.nan], [2, 6, 5, 0.5], [1, 3.5, 2, 2]])
CSV = ",2.5,3,1\n1.25,4,7.5,\n2,6,5,0.5\n1,3.5,2,2\n"
HEADER = "ncols 4\nnrows 4\nxllcorner 481200.5\nyllcorner 6670000\ncellsize 12.5\nNODATA_value -9999\n"
ESRI = HEADER + "-9999 2.5 3 1\n1.25 4 7.5 -9999\n2 6 5 0.5\n1 3.5 2 2\n"


def npy(array, **options):
    np.save(file := io.BytesIO(), array, **options)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "bay").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_depths(path)

    return read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", [CSV, ESRI], ids=["csv", "esri"])
@pytest.mark.parametrize(
    "save",
    [
        str,
        str.upper,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", ";").replace(" ", ";").replace(".", ","),
        lambda text: text.replace(" ", ","),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: f"Survey of the bay, May 2024\n\n{text}",
    ],
)
def test_a_grid_reads_the_same_however_it_was_saved(read, text, save):
    found = read(save(text))
    np.testing.assert_array_equal(found.values, BAY)
    assert found.cell == (12.5 if text is ESRI else None)


@pytest.mark.parametrize(
    "content",
    [
        npy(BAY),
        npy(np.asfortranarray(BAY).astype(">f4")),
        HEADER + "-9999 2.5 3\n1 1.25 4 7.5 -9999 2 6\n5 0.5 1 3.5 2 2",
        ESRI.replace("NODATA_value -9999\n", "").replace("cellsize 12.5", "dx 5\ndy 5"),
        ESRI.replace("value -9999", "value -3.4028234663852886e+38").replace("-9999", "-3.402823e+38"),
        pd.DataFrame(BAY, columns=list("abcd")).to_csv(index=False),
    ],
    ids=range(6),
)
def test_other_programs_forms(read, content):
    np.testing.assert_array_equal(read(content).values, BAY)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (pd.DataFrame(BAY).to_csv(), "as labels"),
        (pd.DataFrame(BAY, [300, 200, 100, 0], [50, 150, 250, 350]).to_csv(), "as labels"),
        (pd.DataFrame(BAY).to_csv(index=False), "counts the columns"),
        (pd.DataFrame(BAY, columns=list("abcd")).to_csv(), "counts the rows"),
        (CSV.replace("\n2,6", "\n,,,\n2,6"), "line 3: skipped a row of empty cells"),
    ],
    ids=range(5),
)
def test_what_is_not_depths_is_skipped_with_a_warning(read, content, warning):
    with pytest.warns(hl.FileWarning, match=warning):
        np.testing.assert_array_equal(read(content).values, BAY)


def test_an_even_slope_is_not_taken_for_labels(read):
    assert read("0,1,2,3\n" * 4).values.shape == read("1,1\n2,2\n3,3\n4,4\n").values.shape[:1] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows of numbers"),
        (CSV.replace("7.5", "deep"), "line 2: 'deep' is not a number"),
        (CSV.replace("6,5,", "6,"), "line 3: 3 cells"),
        ("x,y,z\n" + "".join(f"{x},{y},3\n" for x in range(4) for y in range(4)), "x, y and depth"),
        (ESRI[:-5], "line 10: the header promises 4 rows of 4 numbers, and 14 numbers follow"),
        (ESRI.replace("nrows 4", "nrows 999999999999"), "promises 999,999,999,999 rows"),
        (ESRI.replace("nrows 4\n", ""), "without nrows"),
        (ESRI.replace("nrows 4", "nrows 2.5"), "line 2: nrows cannot be '2.5'"),
        (ESRI.replace("nrows", "ncols"), "line 2: ncols is given twice"),
        (ESRI.replace("cellsize 12.5", "dx 5\ndy 8"), "not square"),
        (npy(BAY)[:-8], "cut short"),
        (npy(BAY)[:30], "damaged"),
        (npy(np.ones((2, 2, 2))), "2-D array"),
        (npy(np.array([[print]]), allow_pickle=True), "holds object"),
        (b"PK\x03\x04", "workbook"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_its_line_and_cause(read, content, message):
    with pytest.raises(hl.UsageError, match=message):
        read(content)


@pytest.mark.parametrize("sample", [CSV.encode(), ESRI.encode(), npy(BAY)], ids=["csv", "esri", "npy"])
def test_damage_gives_a_grid_or_a_message(read, sample):
    dice, grids = random.Random(9), 0
    for _ in range(300):
        data = bytearray(sample)
        for _ in range(dice.randint(1, 4)):
            at = dice.randrange(len(data))
            data[at : at + dice.randint(0, 6)] = dice.choices(b' ,;\n"-.e0199(\xff', k=dice.randint(0, 3))
        try:
            with warnings.catch_warnings(action="ignore"):
                assert read(bytes(data)).values.ndim == 2
            grids += 1
        except hl.UsageError:
            pass
    assert 0 < grids < 300
