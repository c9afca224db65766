"""Hints to the CPU's caches. Any address will do: they never fault."""

from llvmlite import ir
from numba.core import cgutils

from hoplab.native.words import instruction


def _hint(builder: ir.IRBuilder, address: ir.Value, writing: bool) -> None:
    pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    every_level, data = flag(3), flag(1)
    builder.call(hint, [builder.inttoptr(address, pointer), flag(int(writing)), every_level, data])


@instruction
def prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Start to load a cache line."""
    _hint(builder, address, writing=False)


@instruction
def prefetch_to_write(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Start to own a cache line."""
    _hint(builder, address, writing=True)
