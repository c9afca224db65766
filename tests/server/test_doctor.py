import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
import typer

from hoplab.cli import checkup, doctor


def examine(capsys, quick=True):
    with pytest.raises(typer.Exit) as ending:
        doctor.command(quick)
    return ending.value.exit_code, capsys.readouterr().out


def test_a_sound_machine_passes_with_real_messages(lab, server, capsys, monkeypatch):
    monkeypatch.setattr(checkup, "closing", lambda _: nullcontext(lab))
    monkeypatch.setattr(lab, "_ranks", 2)
    status, said = examine(capsys, quick=False)
    assert status == 0 and "FAILED" not in said
    assert said.count("arrived intact") == 2 and "single copy" in said


def test_bad_settings_fail_with_their_cause_and_the_other_checks_go_on(server, capsys):
    server("rank = 4")
    status, said = examine(capsys, quick=False)
    assert status == 1 and "no setting 'rank'. Did you mean 'ranks'?" in said
    assert "ok       jupyter" in said and "FAILED   engines" in said


def test_an_unusable_folder_of_cores_fails_only_with_a_queue(server, tmp_path, capsys):
    (tmp_path / "cores").touch()
    status, said = examine(capsys)
    assert status == 0 and "limited  sharing" in said and "chmod 1777" in said
    server("queue = true")
    assert examine(capsys)[0] == 1


def test_each_shortcoming_comes_with_its_remedy(server, tmp_path):
    (tmp_path / "file").touch()
    nowhere = str(tmp_path / "file" / "below")
    variables = {
        "HOPLAB_CACHE": nowhere,
        "HOPLAB_DATA": nowhere,
        "HOPLAB_PORTABLE": "1",
        "TMPDIR": str(tmp_path),
    }
    command = ["sh", "-c", 'ulimit -n 200; exec "$0" -m hoplab doctor --quick', sys.executable]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0
    for remedy in ("set HOPLAB_CACHE", "set HOPLAB_DATA", "ulimit -n 4096", "portable calls"):
        assert remedy in done.stdout
