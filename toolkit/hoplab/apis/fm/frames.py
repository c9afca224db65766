"""Running a user's handler, a generator, from a frame that outlasts the call which began it."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hoplab.apis.fm.receiving import reserve_frame
from hoplab.apis.fm.streams import Inlet
from hoplab.native.structs import WORD
from hoplab.native.upcalls import check


@intrinsic
def _borrowed(context: Any, state: types.BaseTuple) -> Any:
    """The state with arrays that count no references: a handler left suspended would never drop them."""

    def emit(context: Any, builder: ir.IRBuilder, call: Any, values: list[ir.Value]) -> ir.Value:
        parts = cgutils.unpack_tuple(builder, values[0], len(state))
        for index, kind in enumerate(state):
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, parts[index])
                array.meminfo = array.meminfo.type(None)
                parts[index] = array._getvalue()
            context.nrt.incref(builder, kind, parts[index])
        return context.make_tuple(builder, state, parts)

    return state(state), emit


@intrinsic
def _bytes_of(context: Any, generator: types.Generator) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, call: Any, values: list[ir.Value]) -> ir.Value:
        return WORD(context.get_abi_sizeof(context.get_data_type(generator)))

    return types.int64(generator), emit


@intrinsic
def _in_frame(context: Any, frame: types.Type, fresh: types.Generator, begins: types.Type, state: Any) -> Any:
    """The generator that lies in `frame`, which is first overwritten with `fresh` if it `begins`."""

    def emit(context: Any, builder: ir.IRBuilder, call: Any, values: list[ir.Value]) -> ir.Value:
        kept = builder.inttoptr(values[0], values[1].type)
        with builder.if_then(values[2]):
            builder.store(builder.load(values[1]), kept)
        context.nrt.decref(builder, state, values[3])  # numba never drops a generator's arguments itself.
        return kept

    return fresh(types.int64, fresh, types.boolean, state), emit


def resume(handler: Callable[..., Any], inlet: Inlet, state: tuple[Any, ...]) -> int:
    """1 if the handler has yielded, and 0 if it has ended."""
    borrowed = _borrowed(state)
    fresh, begins = handler(inlet, *borrowed), inlet.resumes == 0
    frame = check(reserve_frame(inlet, _bytes_of(fresh))) if begins else inlet.frame
    for _ in _in_frame(frame, fresh, begins, borrowed):
        return 1
    return 0
