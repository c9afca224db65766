"""The C library and the kernel, from compiled code or Python."""

# mypy: disable-error-code="empty-body"

import ctypes
import time
from collections.abc import Callable
from typing import Any, cast

from hoplab.native.jit import F, inner, pointer_to
from hoplab.native.memory import load, stack_words
from hoplab.native.system import LINUX
from hoplab.native.words import Symbol

_LIBC = ctypes.CDLL(None)
_MONOTONIC = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)  # macOS rounds the latter to 1 µs.
NS_PER_SECOND = 1_000_000_000


def c_function(result: Any = ctypes.c_int64, name: str = "", linux_only: bool = False) -> Callable[[F], F]:
    """Bind the C library's function of this name. Give `c_int` for one that returns an int.

    Elsewhere, one that is `linux_only` is bound to `abort`: its callers still link, and must not run.
    """

    def bind(prototype: F) -> F:
        function = getattr(_LIBC, "abort" if linux_only and not LINUX else name or prototype.__name__)
        return cast(F, Symbol(prototype, cast(int, ctypes.cast(function, ctypes.c_void_p).value), result))

    return bind


def either(linux: Callable[..., Any], portable: Callable[..., Any]) -> Callable[[F], F]:
    """Bind a name to one of two routines. Its callers compile to the same code whichever it is."""
    address = pointer_to(linux if LINUX else portable)
    return lambda prototype: cast(Any, Symbol(prototype, address, ctypes.c_int64))


@c_function()
def malloc(nbytes: int) -> int: ...


@c_function()
def free(address: int) -> None: ...


@c_function(ctypes.c_int)
def sched_yield() -> int: ...


@c_function(ctypes.c_int)
def clock_gettime(clock: int, timespec: int) -> int: ...


@c_function(linux_only=True)
def process_vm_readv(
    pid: int, local: int, local_count: int, remote: int, remote_count: int, flags: int
) -> int: ...


@c_function(linux_only=True)
def process_vm_writev(
    pid: int, local: int, local_count: int, remote: int, remote_count: int, flags: int
) -> int: ...


@inner
def now_ns() -> int:
    timespec = stack_words(0, 0)
    clock_gettime(_MONOTONIC, timespec)
    return load(timespec) * NS_PER_SECOND + load(timespec + 8)
