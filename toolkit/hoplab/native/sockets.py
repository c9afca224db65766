"""Sockets from compiled code. Python makes and closes them; this only moves bytes."""

# mypy: disable-error-code="empty-body"

import ctypes
import errno
import socket
import sys

from hoplab.native.jit import inner, routine
from hoplab.native.libc import NS_PER_SECOND, c_function, either
from hoplab.native.memory import stack_words
from hoplab.native.structs import Int32, Struct, UInt16

_SEND_FLAGS = int(socket.MSG_DONTWAIT | getattr(socket, "MSG_NOSIGNAL", 0))  # Python ignores SIGPIPE anyway.
_RECEIVE_FLAGS = int(socket.MSG_DONTWAIT)
_AGAIN, _INTERRUPTED = errno.EAGAIN, errno.EINTR
_MOVE = 1  # Linux's SPLICE_F_MOVE.
_NS_PER_MS = 1_000_000
CLOSED = errno.ESHUTDOWN  # Stands for the end of the stream, which is no error to the kernel.


class Watch(Struct):
    """A `struct pollfd`. One whose descriptor is negative is ignored."""

    descriptor: Int32
    wanted: UInt16
    ready: UInt16


class _Errno(Struct):
    number: Int32


@c_function(name="__error" if sys.platform == "darwin" else "__errno_location")
def _errno_location() -> int: ...


@c_function()
def send(descriptor: int, data: int, nbytes: int, flags: int) -> int: ...


@c_function()
def sendmsg(descriptor: int, message: int, flags: int) -> int: ...


@c_function()
def recv(descriptor: int, data: int, nbytes: int, flags: int) -> int: ...


@c_function()
def recvmsg(descriptor: int, message: int, flags: int) -> int: ...


@c_function()
def read(descriptor: int, data: int, nbytes: int) -> int: ...


@c_function()
def write(descriptor: int, data: int, nbytes: int) -> int: ...


@c_function(linux_only=True)
def splice(
    source: int, source_offset: int, target: int, target_offset: int, nbytes: int, flags: int
) -> int: ...


@c_function(ctypes.c_int)
def poll(watches: Watch, count: int, timeout_ms: int) -> int: ...


@c_function(ctypes.c_int, linux_only=True)
def ppoll(watches: Watch, count: int, timespec: int, signals: int) -> int: ...


@inner
def _outcome(moved: int) -> int:
    """The bytes moved, which are 0 if the call would have had to wait; or minus an errno."""
    if moved > 0:
        return moved
    if moved == 0:
        return -CLOSED
    number = _Errno(_errno_location()).number
    return 0 if number in (_AGAIN, _INTERRUPTED) else -number


@inner
def send_some(descriptor: int, data: int, nbytes: int) -> int:
    return _outcome(send(descriptor, data, nbytes, _SEND_FLAGS))


@inner
def send_parts(descriptor: int, parts: int, count: int) -> int:
    """`parts` is the address of `count` pairs of an address and a length."""
    return _outcome(sendmsg(descriptor, stack_words(0, 0, parts, count, 0, 0, 0), _SEND_FLAGS))


@inner
def receive_some(descriptor: int, data: int, nbytes: int) -> int:
    return _outcome(recv(descriptor, data, nbytes, _RECEIVE_FLAGS))


@inner
def receive_parts(descriptor: int, parts: int, count: int) -> int:
    return _outcome(recvmsg(descriptor, stack_words(0, 0, parts, count, 0, 0, 0), _RECEIVE_FLAGS))


@routine
def _sleep_exactly(watches: Watch, count: int, timeout_ns: int) -> int:
    return ppoll(watches, count, stack_words(timeout_ns // NS_PER_SECOND, timeout_ns % NS_PER_SECOND), 0)


@routine
def _sleep_whole_ms(watches: Watch, count: int, timeout_ns: int) -> int:
    return poll(watches, count, (timeout_ns + _NS_PER_MS - 1) // _NS_PER_MS)


@either(_sleep_exactly, _sleep_whole_ms)
def sleep_on(watches: Watch, count: int, timeout_ns: int) -> int: ...


@routine
def pump(source: int, target: int, pipe_out: int, pipe_in: int, pipe_bytes: int) -> int:
    """Move a stream between two blocking sockets, without copying it, until either ends. Linux only."""
    held = 0
    while True:
        if held:
            moved = _outcome(splice(pipe_out, 0, target, 0, held, _MOVE))
            held -= moved
        else:
            held = moved = _outcome(splice(source, 0, pipe_in, 0, pipe_bytes, _MOVE))
        if moved < 0:
            return -moved
