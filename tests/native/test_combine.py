import ctypes

import numpy as np
import pytest

from hoplab.errors import UsageError
from hoplab.native.combine import combiner

CASES = [
    ("sum", "int8", np.add),
    ("sum", "complex64", np.add),
    ("prod", "uint64", np.multiply),
    ("min", "float32", np.minimum),
    ("max", "float64", np.maximum),
    ("max", "uint16", np.maximum),
    ("band", "bool", np.bitwise_and),
    ("bor", "int16", np.bitwise_or),
    ("bxor", "int64", np.bitwise_xor),
]


@pytest.mark.parametrize(("name", "dtype", "reference"), CASES)
def test_a_reduction_matches_numpy_wherever_its_result_goes(name, dtype, reference):
    combine = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(combiner(name, np.dtype(dtype)))
    for target in range(3):
        arrays = np.random.default_rng(target).integers(-200, 200, (3, 203)).astype(dtype)
        if arrays.dtype.kind == "f":
            arrays[1, 5] = arrays[2, 9] = np.nan
        expected = reference(arrays[1], arrays[2])
        combine(*(arrays[row].ctypes.data for row in (target, 1, 2)), arrays[0].nbytes)
        np.testing.assert_array_equal(arrays[target], expected)


def test_a_wrong_name_or_type_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'sum'"):
        combiner("summ", np.dtype(int))
    with pytest.raises(UsageError, match="bxor of float64"):
        combiner("bxor", np.dtype(float))
