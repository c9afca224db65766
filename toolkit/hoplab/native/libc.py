"""The C library and the kernel, from compiled code or Python."""

# mypy: disable-error-code="empty-body"

import ctypes
import platform
import time
from collections.abc import Callable
from typing import Any, cast

from hoplab.native.jit import F, inner
from hoplab.native.memory import load, stack_words
from hoplab.native.words import Symbol

_LIBC = ctypes.CDLL(None)
_FUTEX = {"x86_64": 202, "aarch64": 98, "riscv64": 98, "ppc64le": 221}[platform.machine()]
_FUTEX_WAIT, _FUTEX_WAKE = 0, 1
_MONOTONIC = time.CLOCK_MONOTONIC
NS_PER_SECOND = 1_000_000_000


def c_function(result: Any = ctypes.c_int64) -> Callable[[F], F]:
    """Bind the C library's function of this name. Give `c_int` for one that returns an int."""

    def bind(prototype: F) -> F:
        address = ctypes.cast(getattr(_LIBC, prototype.__name__), ctypes.c_void_p).value
        return cast(F, Symbol(prototype, cast(int, address), result))

    return bind


@c_function()
def malloc(nbytes: int) -> int: ...


@c_function()
def free(address: int) -> None: ...


@c_function(ctypes.c_int)
def sched_yield() -> int: ...


@c_function(ctypes.c_int)
def clock_gettime(clock: int, timespec: int) -> int: ...


@c_function()
def syscall(number: int, first: int, second: int, third: int, fourth: int) -> int: ...


@c_function()
def process_vm_readv(
    pid: int, local: int, local_count: int, remote: int, remote_count: int, flags: int
) -> int: ...


@c_function()
def process_vm_writev(
    pid: int, local: int, local_count: int, remote: int, remote_count: int, flags: int
) -> int: ...


@inner
def now_ns() -> int:
    timespec = stack_words(0, 0)
    clock_gettime(_MONOTONIC, timespec)
    return load(timespec) * NS_PER_SECOND + load(timespec + 8)


@inner
def futex_wait(address: int, expected: int, timeout_ns: int) -> None:
    """Sleep while the 32-bit word at `address` holds `expected`, until woken or the time is up."""
    timespec = stack_words(timeout_ns // NS_PER_SECOND, timeout_ns % NS_PER_SECOND)
    syscall(_FUTEX, address, _FUTEX_WAIT, expected, timespec)


@inner
def futex_wake(address: int) -> None:
    syscall(_FUTEX, address, _FUTEX_WAKE, 2**31 - 1, 0)
