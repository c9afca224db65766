"""The fixture `over`: a Lab of four ranks on each transport in turn."""

from functools import partial
from types import SimpleNamespace

import pytest


@pytest.fixture(params=["shm", "tcp"])
def over(request, lab):
    return SimpleNamespace(transport=request.param, call=partial(lab.call, transport=request.param))
