"""Copies of messages, where the C library's is not the quickest."""

from llvmlite.binding import get_host_cpu_name

from hoplab.native.jit import inner, routine
from hoplab.native.memory import LINE, copy

# The longest copies that a plain loop makes, with both sides on a cache line and otherwise. The rest go to
# libc, which uses the CPU's string instruction.
if get_host_cpu_name() in ("znver1", "znver2", "znver3", "znver4"):
    # On Zen 3 that instruction is 15 times slower if the target lies 16 bytes further into its page than the
    # source, as NumPy's arrays often do. Above 512 KiB libc has other ways.
    ALIGNED_BYTES, UNALIGNED_BYTES = 16 * 1024, 512 * 1024
else:
    ALIGNED_BYTES = UNALIGNED_BYTES = 2048  # On Zen 5 it moves a pipeline's pieces a fifth quicker.


@routine
def _copy_lines(target: int, source: int, nbytes: int) -> None:
    """Both halves advance together, since the CPU prefetches each page of a distant source by itself."""
    first = LINE - (target & LINE - 1)
    half = (nbytes - first) // 2 & -LINE
    copy(target, source, LINE)
    for offset in range(first, first + half, LINE):
        copy(target + offset, source + offset, LINE)
        copy(target + offset + half, source + offset + half, LINE)
    if first + 2 * half + LINE < nbytes:
        copy(target + first + 2 * half, source + first + 2 * half, LINE)
    copy(target + nbytes - LINE, source + nbytes - LINE, LINE)


@inner
def copy_apart(target: int, source: int, nbytes: int) -> None:
    """`copy` between places that do not overlap."""
    if 8 <= nbytes <= 16:
        copy(target, source, 8)
        copy(target + nbytes - 8, source + nbytes - 8, 8)
    elif 16 < nbytes <= 32:
        copy(target, source, 16)
        copy(target + nbytes - 16, source + nbytes - 16, 16)
    elif LINE <= nbytes <= (UNALIGNED_BYTES if (target | source) & LINE - 1 else ALIGNED_BYTES):
        _copy_lines(target, source, nbytes)
    elif nbytes:
        copy(target, source, nbytes)
