"""Two results side by side: the ratio of their times, its interval, and whether it shows anything."""

from math import sqrt
from typing import Any

import numpy as np
import pandas as pd

from hoplab.errors import UsageError
from hoplab.formats.text import FilePath
from hoplab.study.fields import AUTO, FIELDS
from hoplab.study.opening import open_any
from hoplab.study.results import Results
from hoplab.study.statistics import ENOUGH, median_interval

Comparable = Results | pd.DataFrame | FilePath

SAME, SLOWER, FASTER = "no detectable difference", "b is slower", "b is faster"
MOODS_DIFFER = "no detectable difference: the machine was in different moods"
# A run's own interval knows nothing of what changes between runs: where buffers lie, and the clock speed.
LEAST_SCATTER = 0.07  # The deviation of the log of two runs' ratio, as measured on a quiet virtual machine.
# Near cores have moods of their own: crossings of 36 and 44 ns came with times up to three times apart.
ONE_MOOD_WITHIN = 1.15
Z_95 = 1.96
MAD_TO_DEVIATION = 1.4826
MOST_PAIRS = 1_000_000
EXACT_ORIGINS = ("simulated", "modelled")
EXACT_WITHIN = 1e-9

_ALWAYS_MATCHED = ("operation", "ranks", "size_bytes")
_IDENTITY = (*(name for name in FIELDS if name != "size"), "size_bytes", "benchmark", "source", "run")
_TIMES = ["time_us", "ci_low_us", "ci_high_us"]


def compare(a: Comparable, b: Comparable) -> pd.DataFrame:
    """How b's times stand to a's: `ratio` is b over a, so above 1 means that b is slower.

    Each is results, a part of their table, or a file. Rows are paired on the operation, ranks, size and
    whatever else both sweep. `ratio_low` and `ratio_high` are the 95% interval, which allows for the
    scatter between runs as well as within them. `different` is true only if it leaves out 1, and `verdict`
    says so in words.
    """
    (left, left_samples), (right, right_samples) = _side(a, "a"), _side(b, "b")
    shared, own = _columns(left, right)
    pairs = _paired(left, right, shared)
    comparable = _match_moods(pairs, {"a": left_samples, "b": right_samples})
    (time_a, low_a, high_a), (time_b, low_b, high_b) = (_log_times(pairs, side) for side in "ab")
    change = time_b - time_a
    timed = sum(~pairs[f"origin_{side}"].isin(EXACT_ORIGINS).to_numpy() * 1.0 for side in "ab")
    named = [*shared, *(f"{name}_{side}" for name in own for side in "ab")]
    scatter = _scatter(pairs[named].assign(change=change)[comparable & (timed == 2)])
    between = np.maximum(Z_95 * scatter * np.sqrt(timed / 2), EXACT_WITHIN)
    low = change - np.sqrt((time_b - low_b) ** 2 + (high_a - time_a) ** 2 + between**2)
    high = change + np.sqrt((high_b - time_b) ** 2 + (time_a - low_a) ** 2 + between**2)
    low, high = np.where(comparable, low, np.nan), np.where(comparable, high, np.nan)
    return pairs[named].assign(
        time_a_us=pairs["time_us_a"],
        time_b_us=pairs["time_us_b"],
        ratio=np.exp(change),
        ratio_low=np.exp(low),
        ratio_high=np.exp(high),
        different=(low > 0) | (high < 0),
        verdict=np.select([~comparable, low > 0, high < 0], [MOODS_DIFFER, SLOWER, FASTER], SAME),
    )


def _side(given: Comparable, side: str) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The rows that have a time, with every column that is needed, and their samples."""
    results = given if isinstance(given, Results | pd.DataFrame) else open_any(given)
    table, samples = (
        (results, None) if isinstance(results, pd.DataFrame) else (results.table, results.samples)
    )
    rows = table.reindex(columns=[*_IDENTITY, *_TIMES, "status", "auto", "crossing_ns", "key"])
    rows = rows[(rows["time_us"] > 0) & (rows["status"].isna() | (rows["status"] == "ok"))]
    if rows.empty:
        raise UsageError(
            f"{side} has no finished point with a time_us. Give results, or rows of their table."
        )
    cells = rows[list(_IDENTITY)].astype(object)
    rows[list(_IDENTITY)] = cells.where(cells.notna(), None)
    auto = rows["auto"].eq(True).fillna(False).astype(bool)  # What auto picks follows from the rest.
    rows.loc[auto, ["algorithm", "radix", "segment"]] = [AUTO, None, None]
    return rows, samples


def _columns(left: pd.DataFrame, right: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Those that paired rows share, and those that tell the two sides apart."""
    shared, own = [], []
    for name in _IDENTITY:
        ours, theirs = set(left[name]), set(right[name])
        if ours == theirs == {None}:
            continue
        swept = [len(values) > 1 for values in (ours, theirs)]
        stated = ours != {None} and theirs != {None}
        if name in _ALWAYS_MATCHED:
            matched = stated and (any(swept) or ours == theirs or name == "size_bytes")
        else:
            matched = all(swept) and bool((ours & theirs) - {None}) and (name != "run" or ours == theirs)
        if matched:
            shared.append(name)
        elif ours != theirs or any(swept):
            own.append(name)
    return shared, own


def _paired(left: pd.DataFrame, right: pd.DataFrame, shared: list[str]) -> pd.DataFrame:
    kinds: dict[tuple[Any, ...], int] = {}
    left_kinds, right_kinds = (
        pd.Series([kinds.setdefault(tuple(row), len(kinds)) for row in side[shared].to_numpy()], side.index)
        for side in (left, right)
    )
    count = (left_kinds.value_counts() * right_kinds.value_counts()).sum()
    if not count:
        raise UsageError(f"a and b have no point in common. Give results that share {', '.join(shared)}.")
    if count > MOST_PAIRS:
        raise UsageError(f"a and b make over {MOST_PAIRS:,} pairs. Compare fewer rows of their tables.")
    pairs = pd.merge(
        left.add_suffix("_a").assign(kind=left_kinds.to_numpy()),
        right.add_suffix("_b").assign(kind=right_kinds.to_numpy()),
    )
    return pairs.assign(**{name: pairs[f"{name}_a"] for name in shared}).infer_objects()


def _match_moods(pairs: pd.DataFrame, samples: dict[str, pd.DataFrame | None]) -> np.ndarray:
    """Which pairs are of one mood. Where the rows are not, batches that they left out may still be."""
    crossing_a, crossing_b = (pairs[f"crossing_ns_{side}"].to_numpy(float) for side in "ab")
    comparable = ~(np.maximum(crossing_a / crossing_b, crossing_b / crossing_a) > ONE_MOOD_WITHIN)
    for index in np.flatnonzero(~comparable):
        for side, mood_ns in (("b", crossing_a[index]), ("a", crossing_b[index])):
            times = _times_in_mood(samples[side], pairs.iloc[index], side, mood_ns)
            if len(times) >= ENOUGH:
                pairs.loc[index, [f"{name}_{side}" for name in _TIMES]] = (
                    np.median(times),
                    *median_interval(times),
                )
                comparable[index] = True
                break
    return comparable


def _times_in_mood(samples: pd.DataFrame | None, pair: pd.Series, side: str, mood_ns: float) -> np.ndarray:
    if samples is None:
        return np.empty(0)
    for name in ("key", "source", "run"):
        if name in samples and pd.notna(value := pair[f"{name}_{side}"]):
            samples = samples[samples[name] == value]
    near = samples["crossing_ns"].between(mood_ns / ONE_MOOD_WITHIN, mood_ns * ONE_MOOD_WITHIN)
    return samples.loc[near & ~samples["disturbed"], "time_us"].to_numpy()


def _log_times(pairs: pd.DataFrame, side: str) -> list[np.ndarray]:
    """The time and its interval. Another tool's row has none."""
    time_us, *ends = (pairs[f"{name}_{side}"].to_numpy(float) for name in _TIMES)
    return [np.log(np.where(values > 0, values, time_us)) for values in (time_us, *ends)]


def _scatter(pairs: pd.DataFrame) -> float:
    """The scatter between these two runs, from how the ratio jumps about along each curve.

    Second differences cancel a real change, whether it is the same at every size or grows with the size.
    """
    if "size_bytes" not in pairs:
        return LEAST_SCATTER
    curve = [name for name in pairs if name not in ("size_bytes", "change")]
    ordered = pairs.sort_values("size_bytes")
    curves = [rows for _, rows in ordered.groupby(curve, dropna=False, sort=False)] if curve else [ordered]
    bends = np.concatenate([[], *(np.diff(rows["change"], 2) for rows in curves)])
    if len(bends) < ENOUGH:
        return LEAST_SCATTER
    return max(LEAST_SCATTER, MAD_TO_DEVIATION * float(np.median(abs(bends))) / sqrt(6))
