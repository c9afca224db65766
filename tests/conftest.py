"""Fixtures that the whole suite shares."""

import os
from pathlib import Path

import pytest

import hoplab as hl

os.environ["HOPLAB_TUNING"] = str(Path(__file__).with_name("no-tuning.json"))  # Not the developer's own.


@pytest.fixture(scope="session")
def lab():
    """One warm Lab of four engines. Pass `ranks=` to use fewer, and never close or break it."""
    with hl.Lab(ranks=4) as lab:
        yield lab


@pytest.fixture(scope="session")
def pool(lab):
    """The engines of `lab`, for running hoplab's own functions of a node."""
    return lab._pool
