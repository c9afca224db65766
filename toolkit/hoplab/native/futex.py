"""Sleeping until a word changes. Without Linux's futex nobody is woken: the sleeper looks again and again."""

# mypy: disable-error-code="empty-body"

import ctypes
import platform

from hoplab.native.jit import routine
from hoplab.native.libc import NS_PER_SECOND, c_function, either, now_ns
from hoplab.native.memory import load_acquire, stack_words

ALL = 2**31 - 1
_FUTEX = {"x86_64": 202, "aarch64": 98, "riscv64": 98, "ppc64le": 221}.get(platform.machine(), -1)
_WAIT, _WAKE = 0, 1
_SHORTEST_LOOK_NS, _LONGEST_LOOK_NS = 20_000, 5_000_000
_LATENESS = 8  # A sleeper oversleeps by an eighth of its wait at most, and so hundreds of them cost little.


@c_function(linux_only=True)
def syscall(number: int, first: int, second: int, third: int, fourth: int) -> int: ...


@c_function(ctypes.c_int)
def nanosleep(timespec: int, left: int) -> int: ...


@routine
def _wait_in_kernel(address: int, expected: int, timeout_ns: int) -> None:
    timespec = stack_words(timeout_ns // NS_PER_SECOND, timeout_ns % NS_PER_SECOND)
    syscall(_FUTEX, address, _WAIT, expected, timespec)


@routine
def _wait_by_looking(address: int, expected: int, timeout_ns: int) -> None:
    start, waited = now_ns(), 0
    while load_acquire(address) & 0xFFFFFFFF == expected and waited < timeout_ns:
        look_ns = min(max(waited // _LATENESS, _SHORTEST_LOOK_NS), _LONGEST_LOOK_NS)
        nanosleep(stack_words(0, min(look_ns, timeout_ns - waited)), 0)
        waited = now_ns() - start


@routine
def _wake_in_kernel(address: int, sleepers: int) -> None:
    syscall(_FUTEX, address, _WAKE, sleepers, 0)


@routine
def _wake_nobody(address: int, sleepers: int) -> None:
    pass


@either(_wait_in_kernel, _wait_by_looking)
def wait(address: int, expected: int, timeout_ns: int) -> None:
    """Sleep while the low half of the word at `address` holds `expected`, until woken or the time is up."""


@either(_wake_in_kernel, _wake_nobody)
def wake(address: int, sleepers: int) -> None:
    """Call after changing the word."""
