"""Element-wise reductions over raw memory, compiled for each operator and type on first use."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hoplab.errors import UsageError, unknown_name
from hoplab.native.jit import inner, pointer_to, routine
from hoplab.native.memory import view


@inner
def _smaller(a: Any, b: Any) -> Any:
    return a if a < b or a != a else b  # A NaN wins from either side, as in NumPy.


@inner
def _larger(a: Any, b: Any) -> Any:
    return a if a > b or a != a else b


# Each operator, and the kinds of NumPy type that it takes.
OPERATORS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "sum": (operator.add, "iufc"),
    "prod": (operator.mul, "iufc"),
    "min": (_smaller, "biuf"),
    "max": (_larger, "biuf"),
    "band": (operator.and_, "biu"),
    "bor": (operator.or_, "biu"),
    "bxor": (operator.xor, "biu"),
}


@cache
def combiner(name: str, dtype: np.dtype) -> int:
    """The address of a routine `(target, left, right, nbytes)` that sets target = left (name) right."""
    if name not in OPERATORS:
        raise unknown_name("reduction", name, OPERATORS)
    apply, kinds = OPERATORS[name]
    if dtype.kind not in kinds or dtype == np.float16:
        raise UsageError(f"cannot take the {name} of {dtype} values. Choose another reduction or type.")
    element, itemsize = dtype.type, dtype.itemsize

    def combine(target: int, left: int, right: int, nbytes: int) -> int:
        count = nbytes // itemsize
        out, a, b = view(target, count, element), view(left, count, element), view(right, count, element)
        # LLVM vectorises a loop only after testing that its arrays do not overlap, so spell those cases out.
        if target == left:
            for i in range(count):
                out[i] = apply(out[i], b[i])
        elif target == right:
            for i in range(count):
                out[i] = apply(a[i], out[i])
        else:
            for i in range(count):
                out[i] = apply(a[i], b[i])
        return 0

    combine.__qualname__ = f"combine_{name}_{dtype}"
    return pointer_to(routine(combine))
