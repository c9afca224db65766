"""Files that have no name, and how another process of this user gets at them.

On Linux it opens them through /proc. Elsewhere it asks their owner's lending thread, over a Unix socket.
"""

import ctypes
import errno
import os
import secrets
import socket
import stat
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from hoplab.native.system import LINUX

MFD_CLOEXEC = 1
ANSWER_SECONDS = 30  # The lender's Python may be slow to get its turn on a loaded host.
LONGEST_FOLDER_BYTES = 50  # A socket's whole path has 104 on macOS.

_lent: dict[int, os.stat_result] = {}


def anonymous_file(label: str, nbytes: int) -> int:
    """The descriptor of zeros that take room only once touched, and that vanish with their last user."""
    # From the C library, since conda-forge's Python is built without `os.memfd_create`.
    if LINUX and hasattr(libc := ctypes.CDLL(None, use_errno=True), "memfd_create"):
        if (descriptor := libc.memfd_create(label.encode(), MFD_CLOEXEC)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    else:
        descriptor, name = tempfile.mkstemp(prefix=f"{label}-")
        Path(name).unlink()
    os.ftruncate(descriptor, nbytes)
    return descriptor


def lend(descriptor: int) -> str:
    """Offer a descriptor for as long as it stays open. Returns the lender, which is one for each process."""
    if LINUX:
        return f"/proc/{os.getpid()}/fd"
    _lent[descriptor] = os.fstat(descriptor)
    return _lender(os.getpid())


def borrow(lender: str, descriptor: int) -> int:
    """A descriptor of this process for the same file or pipe, or OSError."""
    if LINUX:
        return os.open(f"{lender}/{descriptor}", os.O_RDWR | os.O_NONBLOCK)
    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(ANSWER_SECONDS)
        line.connect(lender)
        line.sendall(descriptor.to_bytes(4))
        for borrowed in socket.recv_fds(line, 1, 1)[1]:
            os.set_inheritable(borrowed, False)
            return borrowed
    raise OSError(errno.EBADF, "its owner no longer lends it")


@cache
def _lender(pid: int) -> str:
    folder = _private_folder()
    for old in folder.glob("*.lender"):  # Engines are killed, so it is for the next one to tidy up.
        with suppress(OSError, ValueError):
            try:
                os.kill(int(old.name.partition("-")[0]), 0)
            except ProcessLookupError:
                old.unlink()
    path = str(folder / f"{pid}-{secrets.token_hex(4)}.lender")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(socket.SOMAXCONN)
    threading.Thread(target=_serve, args=(listener,), name="hoplab-lender", daemon=True).start()
    return path


def _private_folder() -> Path:
    usual = tempfile.gettempdir()
    base = usual if len(usual.encode()) <= LONGEST_FOLDER_BYTES else "/tmp"
    folder = Path(base, f"hoplab.{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if (found.st_uid, found.st_mode & 0o077) == (os.getuid(), 0) and stat.S_ISDIR(found.st_mode):
        return folder
    return Path(tempfile.mkdtemp(prefix="hoplab.", dir=base))  # Whoever can enter it can borrow.


def _serve(listener: socket.socket) -> None:
    while True:
        with suppress(OSError, KeyError), listener.accept()[0] as line:
            line.settimeout(ANSWER_SECONDS)
            descriptor = int.from_bytes(line.recv(4))
            if os.path.samestat(_lent[descriptor], os.fstat(descriptor)):  # The number may have been reused.
                socket.send_fds(line, [b"!"], [descriptor])
