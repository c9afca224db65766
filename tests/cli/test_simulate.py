import json

import pandas as pd
import pytest

from hoplab.cli import main

PAIR = "num_ranks 3\nrank 0 {\na: send 1001b to 2\n}\nrank 2 {\na: recv 1001b from 0\n}\n"


def test_a_goal_file_gives_every_ranks_time_as_json(tmp_path, capsys):
    (file := tmp_path / "pair.goal").write_text(PAIR)
    network = "loggp:L=2.5us,o=1.5us,g=1us,G=6ns,hop=1us"
    assert main(["simulate", str(file), "--network", network, "--topology", "line", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["time_us"], found["rank_time_us"], found["origin"]) == (13.5, [1.5, 0, 13.5], "simulated")


def test_a_collective_is_explained_in_files_and_exported(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = "--timeline ops.csv --links links.csv --critical-path path.csv --goal bcast.goal"
    assert main(f"simulate bcast --algorithm binomial --ranks 8 --size 1000 {files}".split()) == 0
    assert "6 µs" in capsys.readouterr().out
    assert [len(pd.read_csv(name)) for name in ("ops.csv", "links.csv")] == [14, 7]
    assert pd.read_csv("path.csv").end_us.tolist() == pytest.approx([2, 4, 6])
    assert main(["simulate", "bcast.goal"]) == 0
    assert "6 µs" in capsys.readouterr().out


def test_a_deadlock_is_one_line_with_its_cycle(tmp_path, capsys):
    blocks = (
        f"rank {r} {{\na: recv 8b from {1 - r}\nb: send 8b to {1 - r}\nb requires a\n}}\n" for r in (0, 1)
    )
    (file := tmp_path / "stuck.goal").write_text(f"num_ranks 2\n{''.join(blocks)}")
    assert main(["simulate", str(file)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "rank 0 waits for rank 1 (tag 0), rank 1 waits for rank 0" in line
