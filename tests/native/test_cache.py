import os
import shutil
import subprocess
import sys

import pytest

from hoplab.native import cache

CALLER = """
from hoplab.native.jit import jit
from hoplab.probe_callee import answer

@jit
def ask():
    return answer()
"""
ASK = "from hoplab.probe_caller import ask; print(ask(), sum(ask.stats.cache_misses.values()))"


@pytest.fixture
def checkout(tmp_path):
    """A copy of the package that a test may edit, with a cache of its own."""
    package = tmp_path / "hoplab"
    shutil.copytree(cache.SOURCE_ROOT / "hoplab", package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "probe_caller.py").write_text(CALLER)
    write_callee(tmp_path, 1)
    return tmp_path


def write_callee(checkout, answer):
    text = f"from hoplab.native.jit import inner\n@inner\ndef answer():\n    return {answer}\n"
    (checkout / "hoplab" / "probe_callee.py").write_text(text)


def start(checkout, script=ASK, **variables):
    variables = {"HOPLAB_CACHE": str(checkout / "cache"), "PYTHONDONTWRITEBYTECODE": "1", **variables}
    command = [sys.executable, "-c", script]
    return subprocess.Popen(
        command, cwd=checkout, env=os.environ | variables, stdout=subprocess.PIPE, text=True
    )


def printed(process):
    return process.communicate(timeout=120)[0].split()


def test_code_is_compiled_once_and_again_only_when_a_callee_changes_or_its_file_is_damaged(checkout):
    together = [start(checkout) for _ in range(3)]
    assert sorted(map(printed, together)) == [["1", "0"], ["1", "0"], ["1", "1"]]

    (stored,) = (file for file in (checkout / "cache").rglob("ask-*") if file.suffix != ".lock")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert printed(start(checkout)) == ["1", "1"]

    write_callee(checkout, 2)
    assert printed(start(checkout)) == ["2", "1"]

    student = {"HOPLAB_CACHE": str(checkout / "own"), "HOPLAB_SHARED_CACHE": str(checkout / "cache")}
    assert printed(start(checkout, **student)) == ["2", "0"]
    assert not list((checkout / "own").rglob("ask-*"))


def test_an_unwritable_cache_folder_falls_back_to_a_private_temporary_one(checkout):
    (checkout / "file").touch()
    script = "from hoplab.native import cache; print(cache.root())"
    process = start(checkout, script, HOPLAB_CACHE=str(checkout / "file" / "cache"), TMPDIR=str(checkout))
    private = checkout / f"hoplab-cache-{os.getuid()}"
    assert printed(process)[0].startswith(str(private))
    assert private.stat().st_mode & 0o077 == 0
