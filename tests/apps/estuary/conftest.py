import numpy as np
import pytest

from hoplab.apps.estuary.lake import Lake
from hoplab.apps.estuary.model import Model


@pytest.fixture
def polluted(lab):
    """Makes a small demo lake, with wind, rivers and a fresh release near the outlet."""

    def polluted(**choices):
        model = Model(Lake.demo(48), lab, **{"ranks": 2, **choices})
        model.release(15500, 3400)
        return model

    return polluted


@pytest.fixture(scope="session")
def assert_alike():
    def assert_alike(model, other):
        pairs = zip(*((one.surface, one.concentration, *one.velocity) for one in (model, other)), strict=True)
        for mine, theirs in pairs:
            assert np.nanmax(np.abs(theirs)) > 0
            np.testing.assert_allclose(mine, theirs, rtol=0, atol=1e-6 * np.nanmax(np.abs(theirs)))

    return assert_alike
