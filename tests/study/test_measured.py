import numpy as np
import pytest

import hoplab as hl
from hoplab.study import measured


def groups(**fields):
    return list(measured.groups(hl.Study(**fields).points()))


def test_things_compared_are_timed_in_one_call():
    study = {
        "operation": "allreduce",
        "api": "comm,bip,am",
        "algorithm": "ring,rabenseifner",
        "size": "8B..4MiB",
    }
    calls_of_size = {}
    for call, group in enumerate(groups(**study)):
        for point in group:
            calls_of_size.setdefault(point["size"], []).append(call)
    assert len(calls_of_size) == 20
    assert all(calls == [calls[0]] * 6 for calls in calls_of_size.values())


def test_a_call_is_bounded_in_cases_and_in_memory():
    assert max(map(len, groups(seed="0..99", size=8))) <= measured.MOST_CASES
    assert [len(group) for group in groups(api="comm,bip", size="1GiB")] == [1, 1]


def test_a_comparison_that_must_be_split_keeps_its_algorithms_together():
    for group in groups(operation="allreduce", algorithm="ring,rabenseifner", seed="0..30", size=8):
        ring, other = (
            [p["seed"] for p in group if p["algorithm"] == name] for name in ("ring", "rabenseifner")
        )
        assert ring == other


def test_a_measured_row_is_the_median_of_the_samples_that_it_used(lab):
    results = lab.run(hl.Study(operation="pingpong,allreduce", api="comm,bip", size="8,4KiB", ranks=2))
    table = results.table
    assert table["status"].tolist() == ["ok"] * 8
    assert table["verified"].all()
    assert table["transport"].notna().all()
    assert ((table["ci_low_us"] <= table["time_us"]) & (table["time_us"] <= table["ci_high_us"])).all()
    assert np.allclose(table["bandwidth_mb_s"], table["size_bytes"] / table["time_us"])
    used = results.samples.query("used").groupby("key")["time_us"]
    assert np.allclose(used.median()[table["key"]], table["time_us"])
    assert used.count()[table["key"]].tolist() == table["batches"].tolist()
    assert results.machine["versions"]["hoplab"] == hl.__version__


def test_an_overlay_is_labelled_and_counts_its_forwarding(lab):
    table = lab.run(hl.Study(operation="alltoall", algorithm="pairwise", topology="full,ring", size=8)).table
    assert table[["ranks", "overlay", "messages"]].to_numpy().tolist() == [[4, False, 12], [4, True, 16]]
    assert table["verified"].all()


def test_impossible_points_are_skipped_and_the_rest_measured(lab):
    study = hl.Study(operation="bcast", topology="hypercube", ranks=[3, 2, 2**20], size="8,2GiB")
    status = lab.run(study).table["status"].tolist()
    assert [text == "ok" for text in status] == [False, False, True, False, False, False]
    assert "hypercube" in status[0]
    assert "1 GiB" in status[3]
    assert "memory" in status[4]


def test_stop_keeps_the_finished_points_and_the_lab(lab):
    run = lab.start(hl.Study(ranks=2, size=range(8, 2000)))
    run.watch(lambda run, rows: rows and run.stop())
    results = run.wait(timeout=200)
    assert run.state == "stopped"
    assert 0 < len(results) == run.progress.done < run.progress.total
    assert lab.run(hl.Study(ranks=2, size=8)).table["status"].tolist() == ["ok"]


def test_only_a_study_can_be_run(lab):
    with pytest.raises(hl.UsageError, match="Give a Study"):
        lab.run({"operation": "bcast"})
