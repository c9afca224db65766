"""Arrays as fields of a Struct: one address each, indexed as in C, with no length and no checks."""

import operator
from typing import Any, ClassVar, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global
from numba.extending import lower_builtin

from hoplab.native.jit import F, inner
from hoplab.native.structs import WORD, Struct


class Pointer(Struct):
    """`pointer.at(i)` points i elements further on."""

    DTYPE: ClassVar[type]

    @classmethod
    def to(cls, array: np.ndarray) -> Self:
        """The array lives as long as the object returned."""
        if array.dtype != cls.DTYPE or not array.flags.c_contiguous:
            raise TypeError(f"{cls.__name__} needs a contiguous array of {cls.DTYPE.__name__}")
        pointer = cls(array.ctypes.data)
        vars(pointer)["memory"] = array
        return pointer

    def __getitem__(self, index: int) -> Any:
        raise TypeError("a pointer is indexed only in compiled code")

    def __setitem__(self, index: int, value: Any) -> None:
        raise TypeError("a pointer is indexed only in compiled code")


class Floats(Pointer):
    DTYPE = np.float64
    first: float


class Words(Pointer):
    DTYPE = np.int64
    first: int


def _teach(cls: type[Pointer], element: types.Type, stored: ir.Type) -> None:
    kind = cls._numba_type_

    def place(builder: ir.IRBuilder, address: ir.Value, index: ir.Value) -> ir.Value:
        return builder.gep(builder.inttoptr(address, stored.as_pointer()), [index], inbounds=True)

    def declare(function: Any, signature: Signature) -> Any:
        class Typing(AbstractTemplate):
            def generic(self, given: tuple[types.Type, ...], keywords: Any) -> Signature | None:
                return signature if given[0] == kind else None

        infer_global(function)(Typing)
        return lower_builtin(function, *signature.args)

    @declare(operator.getitem, element(kind, types.int64))
    def get(context: Any, builder: ir.IRBuilder, call: Any, values: list[ir.Value]) -> ir.Value:
        return builder.load(place(builder, *values))

    @declare(operator.setitem, types.none(kind, types.int64, element))
    def put(context: Any, builder: ir.IRBuilder, call: Any, values: list[ir.Value]) -> None:
        builder.store(values[2], place(builder, *values[:2]))


_teach(Floats, types.float64, ir.DoubleType())
_teach(Words, types.int64, WORD)


def vectorised(function: F) -> F:
    """An `inner` helper whose sums may be reordered and fused, so that its loops use vector instructions."""
    return inner(function, fastmath={"reassoc", "contract"})
