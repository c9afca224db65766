"""A hint to the CPU's caches."""

from llvmlite import ir
from numba.core import cgutils

from hoplab.native.words import instruction


@instruction
def prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Start to load a cache line. Any address will do: it never faults."""
    pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    reading, every_level, data = flag(0), flag(3), flag(1)
    builder.call(hint, [builder.inttoptr(address, pointer), reading, every_level, data])
