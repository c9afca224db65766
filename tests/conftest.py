"""Fixtures that the whole suite shares."""

import atexit
import os
import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest

import hoplab as hl

os.environ["HOPLAB_TUNING"] = str(Path(__file__).with_name("no-tuning.json"))  # Not the developer's own.
# The workbench stores every run: here in a scratch folder. On import, so that every JupyterLab inherits it.
os.environ["HOPLAB_DATA"] = mkdtemp(prefix="hoplab-data-")
atexit.register(shutil.rmtree, os.environ["HOPLAB_DATA"], ignore_errors=True)


@pytest.fixture(scope="session")
def lab():
    """One warm Lab of four engines. Pass `ranks=` to use fewer, and never close or break it."""
    with hl.Lab(ranks=4) as lab:
        yield lab


@pytest.fixture(scope="session")
def pool(lab):
    """The engines of `lab`, for running hoplab's own functions of a node."""
    return lab._pool
