"""NumPy vectors as fields of a struct, so that all of a simulation's state travels in one register."""

import operator
from typing import Any, ClassVar

import numpy as np
from numba import types
from numba.extending import lower_builtin, type_callable

from hoplab.native.structs import Int32, Struct, UInt8


class Column(Struct):
    """Compiled code indexes one like an array, with no check of bounds."""

    DTYPE: ClassVar[np.dtype]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        column, field = cls._numba_type_, cls.FIELDS["value"]
        cls.SIZE = field.size
        cls.DTYPE = np.dtype(field.storage.c_type)

        def cell(context: Any, builder: Any, call: Any, values: list[Any]) -> Any:
            index = context.cast(builder, values[1], call.args[1], types.int64)
            return builder.add(values[0], builder.mul(index, index.type(field.size)))

        @type_callable(operator.getitem)
        def type_get(_: Any) -> Any:
            return lambda given, index: field.kind if given == column else None

        @type_callable(operator.setitem)
        def type_set(_: Any) -> Any:
            return lambda given, index, value: types.none if given == column else None

        @lower_builtin(operator.getitem, column, types.Integer)
        def get(context: Any, builder: Any, call: Any, values: list[Any]) -> Any:
            return field.load(builder, cell(context, builder, call, values))

        @lower_builtin(operator.setitem, column, types.Integer, types.Any)
        def put(context: Any, builder: Any, call: Any, values: list[Any]) -> Any:
            value = context.cast(builder, values[2], call.args[2], field.kind)
            field.store(builder, cell(context, builder, call, values), value)
            return context.get_dummy_value()

    def __getitem__(self, index: int) -> Any:
        return self.FIELDS["value"].__get__(self.at(index), Column)

    def __setitem__(self, index: int, value: float) -> None:
        self.at(index).update(value=value)


class Bytes(Column):
    value: UInt8


class Int32s(Column):
    value: Int32


class Int64s(Column):
    value: int


class Floats(Column):
    value: float
