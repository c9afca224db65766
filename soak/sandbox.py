"""Keeps the soak to itself: file systems that only it can see, and a census of only its own processes."""

import ctypes
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000  # Linux's CLONE_NEWNS and CLONE_NEWUSER,
ALL_PRIVATE, DETACH = 0x44000, 2  # MS_REC | MS_PRIVATE and MNT_DETACH,
ADOPT_ORPHANS = 36  # and PR_SET_CHILD_SUBREAPER.
SMALL = b"size=256m,nr_inodes=4096"  # Room for a few MPI jobs, or for all compiled code.
SHARED_MEMORY = Path("/dev/shm")

_libc = ctypes.CDLL(None, use_errno=True)


class Sandbox:
    """Make it before any thread starts. Where mounts are forbidden, `refusal` says so and nothing fills."""

    def __init__(self, folder: Path | None = None) -> None:
        _call(_libc.prctl(ADOPT_ORPHANS, 1, 0, 0, 0))
        self.disk = Path(tempfile.mkdtemp(prefix="soak-", dir=folder))
        self._mounts: list[Path] = []
        self.refusal = ""
        try:
            _leave_the_machines_mounts()
            for place in (self.disk, SHARED_MEMORY):
                _call(_libc.mount(b"soak", bytes(place), b"tmpfs", 0, SMALL))
                self._mounts.append(place)
        except OSError as error:
            self.refusal = f"this user cannot make a mount namespace here ({error.strerror})"
        self.private = not self.refusal

    @contextmanager
    def full(self, place: Path, no_new_files: bool) -> Iterator[None]:
        """`no_new_files` is how a quota, or a full ext4 asked for a folder, behaves."""
        if place not in self._mounts:
            raise PermissionError(f"{place} is not the soak's own, and must not be filled.")
        ballast = Path(tempfile.mkdtemp(prefix="ballast-", dir=place))
        try:
            with _until_full(), (ballast / "bytes").open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 20))
            with _until_full():
                for number in count() if no_new_files else ():
                    (ballast / str(number)).touch()
            yield
        finally:
            shutil.rmtree(ballast)

    def processes(self) -> list[psutil.Process]:
        """All that the soak has started, however indirectly. Orphans become its children, so none escapes."""
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                child.wait(0) if child.status() == psutil.STATUS_ZOMBIE else None  # As init would.
        return [each for each in psutil.Process().children(recursive=True) if command_of(each)]

    def end_processes(self) -> None:
        processes = psutil.Process().children(recursive=True)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=10)

    def close(self) -> None:
        self.end_processes()
        for place in self._mounts:
            _libc.umount2(bytes(place), DETACH)
        shutil.rmtree(self.disk, ignore_errors=True)


def command_of(process: psutil.Process) -> str:
    """Empty once it has ended."""
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def _leave_the_machines_mounts() -> None:
    user, group = os.geteuid(), os.getegid()
    _call(_libc.unshare(NEW_MOUNTS | (NEW_USERS if user else 0)))
    if user:  # This process may then mount, and its children are still the ordinary user's.
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _call(_libc.mount(None, b"/", None, ALL_PRIVATE, None))


def _call(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _until_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
