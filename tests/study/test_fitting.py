import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hoplab as hl
from hoplab.cli import main

SAMPLES = Path(os.environ.get("HOPLAB_SAMPLES", "no-samples"))  # Other people's logs, which we do not carry.
SIZES = 2 ** np.arange(20)


def curve(alpha_us, **columns):
    return pd.DataFrame({"size_bytes": SIZES, "time_us": alpha_us + SIZES / 1000, **columns})


@pytest.mark.parametrize(
    "name", ["osu/latency-v5.6-alaska.out", "imb/pingpong-csd3.out", "netpipe/np3-ompi.out"]
)
def test_real_curves_are_fitted_closely(name):
    if not SAMPLES.is_dir():
        pytest.skip("the public sample files are not here")
    network, table = hl.fit(SAMPLES / name), hl.read(SAMPLES / name).table
    fitted_us = [network.regime(size).alone_ns(size) / 1e3 for size in table["size_bytes"]]
    errors = (fitted_us / table["time_us"] - 1).abs()
    assert len(network.regimes) <= 5
    assert errors.median() <= 0.02
    assert errors.max() <= 0.08


def test_what_the_command_prints_is_a_network(tmp_path, capsys):
    curve(3).to_csv(tmp_path / "times.csv", index=False)
    assert main(["fit", str(tmp_path / "times.csv"), "--json"]) == 0
    (tmp_path / "net.json").write_text(printed := capsys.readouterr().out)
    assert json.loads(printed)["regimes"] == [
        pytest.approx({"from_bytes": 0, "alpha_us": 3, "beta_ns_per_byte": 1})
    ]
    study = hl.Study(origin="modelled", network=str(tmp_path / "net.json"), size=1000)
    assert hl.run(study, progress=False).table["time_us"].tolist() == pytest.approx([4])


def test_several_curves_must_be_told_apart():
    table = pd.concat([curve(1, api="am"), curve(5, api="bip")])
    with pytest.raises(hl.UsageError, match="curves for each api: am, bip"):
        hl.fit(table)
    assert hl.fit(table, api="bip").regimes[0].startup_ns == pytest.approx(5000)


def test_a_fit_keeps_to_one_mood():
    table = curve(1, mood="far")
    table.loc[5:7, ["time_us", "mood"]] = 0.2, "near"
    network = hl.fit(table)
    assert len(network.regimes) == 1
    assert "leaving out 3 of the other mood" in network.source


def test_a_calibrated_network_can_be_simulated(lab, monkeypatch):
    monkeypatch.setattr("hoplab.study.calibration.ROUNDS", 3)
    network = lab.calibrate()
    study = hl.Study(operation="allreduce", origin="simulated", ranks=2, network=network, size="8,4MiB")
    short_us, long_us = hl.run(study, progress=False).table["time_us"]
    assert 0 < short_us < long_us
    assert network.copying_ns(2**20) > 0
