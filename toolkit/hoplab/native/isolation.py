"""Run a command in a network of its own that has only loopback. MPI launchers listen on every interface."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from functools import cache

SET_INTERFACE_FLAGS, UP = 0x8914, 1  # Linux's SIOCSIFFLAGS and IFF_UP.
PROBE_SECONDS = 60


def isolated(command: Sequence[str]) -> list[str]:
    """The command, wrapped. Unix sockets with a path still reach it."""
    return ["unshare", "-n" if os.geteuid() == 0 else "-rn", sys.executable, "-I", "-S", __file__, *command]


@cache
def can_isolate() -> bool:
    """Containers and hardened kernels may forbid it."""
    if not shutil.which("unshare"):
        return False
    return subprocess.run(isolated(["true"]), capture_output=True, timeout=PROBE_SECONDS).returncode == 0


if __name__ == "__main__":
    with socket.socket() as line:
        fcntl.ioctl(line, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    os.execvp(sys.argv[1], sys.argv[1:])
