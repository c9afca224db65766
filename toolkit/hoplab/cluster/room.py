"""Names a full file system as the cause of a failed start, since those who died of it could log nothing."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hoplab.errors import ClusterError

SPARE_BYTES, SPARE_FILES = 1 << 20, 64  # More than a Lab's folder needs, or than its dying processes free.


@contextmanager
def blaming_full_disks() -> Iterator[None]:
    try:
        yield
    except (OSError, ClusterError) as error:
        what = str(error) if isinstance(error, ClusterError) else f"the Lab did not start: {error}."
        places = {
            tempfile.tempdir or "/tmp": "Make room there, or set TMPDIR to another folder.",
            "/dev/shm": "Remove what other programs left there, or give the container more.",
        }
        advice = [f"{place} is full. {remedy}" for place, remedy in places.items() if _is_full(place)]
        if not advice and isinstance(error, ClusterError):
            raise
        raise ClusterError("\n".join([what, *advice])) from error


def _is_full(place: str) -> bool:
    with suppress(OSError):
        room = os.statvfs(place)
        no_bytes = room.f_blocks and room.f_bavail * room.f_frsize < SPARE_BYTES
        return bool(no_bytes or (room.f_files and room.f_favail < SPARE_FILES))  # A total of 0 is no limit.
    return False
