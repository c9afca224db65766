"""Copies and reductions whose stores go round the cache, and so need not first own the lines they write."""

from llvmlite import ir

from hoplab.native.jit import inner, routine
from hoplab.native.memory import LINE, copy, fence
from hoplab.native.structs import WORD
from hoplab.native.words import call, instruction

STAGE_BYTES = 2048  # Combined in the first-level cache, and streamed out from there.


@instruction
def _stream_line(builder: ir.IRBuilder, target: ir.Value, source: ir.Value) -> None:
    line = ir.VectorType(WORD, LINE // 8).as_pointer()
    value = builder.load(builder.inttoptr(source, line), align=1)
    store = builder.store(value, builder.inttoptr(target, line), align=LINE)
    store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))


@instruction
def _stage(builder: ir.IRBuilder) -> ir.Value:
    with builder.goto_entry_block():
        room = builder.alloca(ir.ArrayType(WORD, STAGE_BYTES // 8))
        room.align = LINE
    return builder.ptrtoint(room, WORD)


@inner
def _stream(target: int, source: int, nbytes: int) -> None:
    head = min(-target & LINE - 1, nbytes)
    end = head + (nbytes - head & -LINE)
    if head:
        copy(target, source, head)
    for offset in range(head, end, LINE):
        _stream_line(target + offset, source + offset)
    if end < nbytes:
        copy(target + end, source + end, nbytes - end)


@routine
def stream(target: int, source: int, nbytes: int, combine: int, operand: int) -> int:
    """Copy `source` to `target`; or, given a routine of `combine.py`, its combination with `operand`."""
    if not combine:
        _stream(target, source, nbytes)
    else:
        # The first piece ends on a line of the target, unless that would cut an element in two.
        stage, done, piece = _stage(), 0, STAGE_BYTES - (target & LINE - 1 & -16)
        while done < nbytes:
            piece = min(piece, nbytes - done)
            call(combine, stage, operand + done, source + done, piece)
            _stream(target + done, stage, piece)
            done, piece = done + piece, STAGE_BYTES
    fence()  # A release does not order these stores.
    return 0
