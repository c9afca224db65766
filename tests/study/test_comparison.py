import numpy as np
import pandas as pd
import pytest

import hoplab as hl

SIZES = 2 ** np.arange(40)


def measured(seed, slowdown=1.0, between=0.03, **fields):
    """As real runs are: each point is off by its own factor, which its batches know nothing of."""
    random = np.random.default_rng(seed)
    rows = []
    for size in SIZES:
        batches = (1 + size / 1e3) * slowdown * random.lognormal(0, between) * random.lognormal(0, 0.02, 15)
        low, high = np.quantile(batches, [0.25, 0.75])
        rows.append({"size_bytes": size, "time_us": np.median(batches), "ci_low_us": low, "ci_high_us": high})
    return pd.DataFrame(rows).assign(
        **{"operation": "pingpong", "origin": "measured", "crossing_ns": 40.0} | fields
    )


@pytest.mark.parametrize("between", [0.0, 0.03, 0.2])
def test_a_configuration_is_seldom_called_different_from_itself(between):
    compared = pd.concat(
        hl.compare(measured(n, between=between), measured(n + 9, between=between)) for n in range(5)
    )
    assert compared.different.mean() <= 0.10
    assert set(compared.verdict[~compared.different]) == {"no detectable difference"}


def test_a_slowdown_of_a_fifth_is_found():
    compared = hl.compare(measured(1), measured(2, slowdown=1.2))
    assert (compared.verdict == "b is slower").mean() >= 0.75
    assert compared.ratio.median() == pytest.approx(1.2, rel=0.03)
    assert ((compared.ratio_low < 1.2) & (compared.ratio_high > 1.2)).mean() >= 0.9
    assert (hl.compare(measured(2, slowdown=1.2), measured(1)).verdict == "b is faster").mean() >= 0.75


def test_rows_pair_on_what_both_sweep_and_name_what_differs():
    rivals = pd.concat([measured(2, api="bip"), measured(3, 2.0, api="gm")])
    compared = hl.compare(measured(1, api="comm"), rivals)
    assert compared.groupby(["api_a", "api_b"]).ratio.median().round().to_dict() == {
        ("comm", "bip"): 1,
        ("comm", "gm"): 2,
    }
    assert list(hl.compare(rivals, rivals[::-1]).ratio) == [1.0] * len(rivals)


def test_different_moods_give_no_verdict_unless_some_batches_share_one():
    near, far = measured(1, key="k")[:1], measured(2, 5.0, crossing_ns=280.0, key="k")[:1]
    [row] = hl.compare(near, far).itertuples()
    assert not row.different and "moods" in row.verdict and np.isnan(row.ratio_low)
    left_out = pd.DataFrame(
        {"key": "k", "time_us": [near.time_us[0]] * 8, "crossing_ns": 41.0, "disturbed": False}
    )
    [row] = hl.compare(near, hl.Results(None, {}, far, samples=left_out)).itertuples()
    assert (row.ratio, row.verdict) == (1.0, "no detectable difference")


def test_near_cores_whose_crossings_differ_are_two_moods():
    compared = hl.compare(measured(1, crossing_ns=36.0), measured(2, 1.5, crossing_ns=44.0))
    assert not compared.different.any()


def test_predictions_are_exact_so_any_difference_counts():
    a, b = (
        hl.run(
            hl.Study(origin="modelled", size="0,1", network=f"hockney:alpha=1us,beta={beta}ns"),
            progress=False,
        )
        for beta in (1, 2)
    )
    assert list(hl.compare(a, b).verdict) == ["no detectable difference", "b is slower"]


def test_results_with_nothing_in_common_say_so():
    with pytest.raises(hl.UsageError, match="no point in common"):
        hl.compare(measured(1)[:2], measured(1)[2:])
