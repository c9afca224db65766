import numpy as np
import pytest

import hoplab as hl
from hoplab.apps.estuary.lake import Lake
from hoplab.apps.estuary.model import Model
from hoplab.apps.estuary.partition import split_cells

POND = np.array([[0, 2, 3, 0.1], [np.nan, 4, -1, 5]])


def test_land_is_what_is_missing_dry_or_too_shallow():
    assert Lake(POND, 10).wet.tolist() == [[False, True, True, False], [False, True, False, True]]
    assert Lake(POND, 10, shallowest_m=0).wet.sum() == 5
    assert Lake(np.ma.masked_equal(POND, 5), 10).wet.sum() == 3


@pytest.mark.parametrize(
    ("depth", "options", "message"),
    [
        (np.ones(5), {}, r"shape \(5,\)"),
        (np.ones((0, 3)), {}, "rows and columns"),
        ([[1, 2], [3]], {}, "rectangle of numbers"),
        ([["deep"]], {}, "rectangle of numbers"),
        ("bay.csv", {}, "Lake.read"),
        (-np.ones((3, 3)), {}, "elevations=True"),
        (np.zeros((3, 3)), {}, "there is no water"),
        ([[1, 9999]], {}, "row 1, column 2 is 9999 m"),
        ([[1], [np.inf]], {}, "row 2, column 1 is inf m"),
        (POND, {"cell_m": -1}, "cell_m must be a number from"),
        (POND, {"step_s": "1 min"}, "step_s must be"),
        (POND, {"implicitness": 0.3}, "from 0.5 to 1"),
        (POND, {"wind": 5}, r"wind must be \(east, north\)"),
        (POND, {"wind": (5, np.nan)}, "wind: north"),
        (POND, {"inflow": (15, 15, 1)}, "each inflow in the list"),
        (POND, {"inflow": [(5, 15, 1)]}, "on land"),
        (POND, {"inflow": [(500, 15, 1)]}, "outside the lake, which is 40 by 20 m"),
        (POND, {"inflow": np.ones((2, 4))}, "on land"),
    ],
)
def test_a_bad_lake_is_refused_with_the_cause(depth, options, message):
    with pytest.raises(hl.UsageError, match=message):
        Lake(depth, **{"cell_m": 10, **options})


def test_a_release_lands_where_it_is_put_and_does_not_cross_a_dam():
    depth = np.full((20, 30), 4.0)
    depth[:, 10] = 0
    model = Model(Lake(depth, 10), hl.Lab())
    model.release(115, 165, kg=2)
    assert np.unravel_index(np.nanargmax(model.concentration), depth.shape) == (3, 11)
    assert model.pollutant_kg == pytest.approx(2) and not model.concentration[:, :10].any()
    for wrong, message in (
        ({"surface": -5}, "below the bed"),
        ({"concentration": np.ones(7)}, "grid's shape"),
    ):
        with pytest.raises(hl.UsageError, match=message):
            model.reset(**wrong)
    assert model.pollutant_kg == pytest.approx(2)


def test_a_file_gives_its_cell_size_or_is_asked_for_one(tmp_path):
    (table := tmp_path / "bay.csv").write_text("-2,-3\n4,-5\n")
    with pytest.raises(hl.UsageError, match="Give cell_m"):
        Lake.read(table)
    lake = Lake.read(table, 50, elevations=True, wind=(1, 2))
    assert (lake.depth[lake.wet].tolist(), lake.wind) == ([2, 3, 5], (1, 2))
    header = "ncols 2\nnrows 1\nxllcorner -51.2\nyllcorner -30.1\ncellsize {}\n2 3\n"
    (raster := tmp_path / "bay.asc").write_text(header.format(25))
    assert Lake.read(raster).size_m == (50, 25)
    raster.write_text(header.format(0.004))
    with pytest.raises(hl.UsageError, match="degrees"):
        Lake.read(raster)


@pytest.mark.parametrize("ranks", [1, 2, 3, 7, 16, 61])
def test_every_rank_gets_an_equal_share_of_the_wet_cells(ranks):
    lake, borders = Lake.demo(96), {}
    for split in ("strips", "blocks"):
        owner = split_cells(lake.wet, ranks, split)
        shares, borders[split] = np.bincount(owner), (owner[lake.beside()] != owner[:, np.newaxis]).sum()
        assert len(shares) == ranks and np.ptp(shares) <= 1
    assert ranks < 7 or borders["blocks"] < 0.7 * borders["strips"]
