"""Names a full file system as the cause of a failed start, since those who died of it could log nothing."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from hoplab.errors import ClusterError
from hoplab.headroom import is_full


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
        advice = [f"{place} is full. {remedy}" for place, remedy in places.items() if is_full(place)]
        if not advice and isinstance(error, ClusterError):
            raise
        raise ClusterError("\n".join([what, *advice])) from error
