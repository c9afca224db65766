import pytest

from hoplab.native import cache
from hoplab.synthesis.heuristics import FLOOD, NEGOTIATE


@pytest.fixture(scope="session")
def compiled():
    """So that no search under test spends its budget on the compiler."""
    for module in (FLOOD, NEGOTIATE):
        cache.load(module)
