"""Raw memory from compiled code: atomics, copies, and views as arrays."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import make_array, populate_array
from numba.np.numpy_support import as_dtype

from hoplab.native.structs import WORD
from hoplab.native.words import instruction

LINE = 64  # The bytes of a cache line.
_BYTE = ir.IntType(8)
_ARM_YIELD = ("llvm.aarch64.hint", [ir.IntType(32)(1)])
_PAUSE = {"x86_64": ("llvm.x86.sse2.pause", []), "aarch64": _ARM_YIELD, "arm64": _ARM_YIELD}


def _cell(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type = WORD) -> ir.Value:
    return builder.inttoptr(address, kind.as_pointer())


@instruction
def load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load(_cell(builder, address), align=1)


@instruction
def store(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
    builder.store(value, _cell(builder, address), align=1)


@instruction
def load_byte(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.zext(builder.load(_cell(builder, address, _BYTE)), WORD)


@instruction
def load_acquire(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load_atomic(_cell(builder, address), "acquire", 8)


@instruction
def store_release(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
    builder.store_atomic(value, _cell(builder, address), "release", 8)


@instruction
def fetch_add(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> ir.Value:
    return builder.atomic_rmw("add", _cell(builder, address), value, "seq_cst")


@instruction
def compare_and_swap(builder: ir.IRBuilder, address: ir.Value, old: ir.Value, new: ir.Value) -> ir.Value:
    """1 if the word held `old` and now holds `new`, else 0."""
    outcome = builder.cmpxchg(_cell(builder, address), old, new, "seq_cst", "seq_cst")
    return builder.zext(builder.extract_value(outcome, 1), WORD)


@instruction
def lowest_bit(builder: ir.IRBuilder, word: ir.Value) -> ir.Value:
    """The number of the lowest bit that is set. One must be."""
    return builder.cttz(word, cgutils.true_bit)


@instruction
def fence(builder: ir.IRBuilder) -> None:
    """Order earlier stores before later loads, which acquire and release do not."""
    builder.fence("seq_cst")


@instruction
def pause(builder: ir.IRBuilder) -> None:
    """Let the core's other hardware thread run during a spin."""
    name, arguments = _PAUSE.get(platform.machine(), ("llvm.donothing", []))
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@instruction
def copy(builder: ir.IRBuilder, target: ir.Value, source: ir.Value, nbytes: ir.Value) -> None:
    cgutils.raw_memmove(builder, _cell(builder, target, _BYTE), _cell(builder, source, _BYTE), nbytes, 1)


@instruction
def fill(builder: ir.IRBuilder, target: ir.Value, byte: ir.Value, nbytes: ir.Value) -> None:
    cgutils.memset(builder, _cell(builder, target, _BYTE), nbytes, builder.trunc(byte, _BYTE))


@instruction
def stack_words(builder: ir.IRBuilder, *words: ir.Value) -> ir.Value:
    """The address of these words in a row, valid until the calling function returns."""
    row = cgutils.alloca_once(builder, WORD, size=len(words))
    for index, word in enumerate(words):
        builder.store(word, builder.gep(row, [WORD(index)]))
    return builder.ptrtoint(row, WORD)


def emit_array(
    context: Any,
    builder: ir.IRBuilder,
    kind: types.Array,
    address: ir.Value,
    shape: list[ir.Value],
    owner: ir.Value,
) -> ir.Value:
    """A C-ordered array at an address. `owner` is 0 for one that nothing keeps alive."""
    array, strides = make_array(kind)(context, builder), [WORD(as_dtype(kind.dtype).itemsize)]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    data, meminfo = builder.inttoptr(address, array.data.type), builder.inttoptr(owner, array.meminfo.type)
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=meminfo)
    return array._getvalue()


@intrinsic
def view(context: Any, address: types.Type, count: types.Type, dtype: types.DTypeSpec) -> Any:
    """`count` elements at `address`, as an array that does not own them."""
    kind = types.Array(dtype.dtype, 1, "C")

    def emit(context: Any, builder: ir.IRBuilder, call: Any, values: list[ir.Value]) -> ir.Value:
        return emit_array(context, builder, kind, values[0], [values[1]], WORD(0))

    return kind(types.int64, types.int64, dtype), emit
