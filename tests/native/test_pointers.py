import numpy as np
import pytest
from numba import njit

from hoplab.native.pointers import Floats, Words


def test_pointers_read_and_write_their_arrays_from_any_offset():
    @njit
    def gather(target, source, places, count):
        for i in range(count):
            target[i] = source.at(2)[places[i]] + places[i]

    target = np.zeros(3)
    gather(Floats.to(target), Floats.to(np.arange(5.0) * 10), Words.to(np.array([2, -2, 0])), 3)
    assert target.tolist() == [42, -2, 20]


@pytest.mark.parametrize("array", [np.zeros(4, np.float32), np.zeros(4)[::2]])
def test_an_array_of_another_layout_is_refused(array):
    with pytest.raises(TypeError, match="contiguous array of float64"):
        Floats.to(array)
