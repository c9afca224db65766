"""Ends a cluster's processes and removes its folder, even if their owner is killed.

Run as a program, this reads process ids from its owner, one a line, and sweeps once the owner is gone.
"""

import os
import select
import shutil
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil

PARENT_CHECK_SECONDS = 2.0  # A fork of the owner keeps the pipe open, so its end alone is not enough.
EXIT_SECONDS = 3.0  # For a killed process to give back its memory.


def sweep(leaders: Iterable[psutil.Process], folder: str) -> None:
    """Kill the process group of each leader, and remove the folder."""
    killed = []
    for leader in leaders:
        id_was_reused = not leader.is_running() and psutil.pid_exists(leader.pid)
        if not id_was_reused:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(leader.pid, signal.SIGKILL)  # Compiled code heeds nothing gentler.
                killed.append(leader)
    psutil.wait_procs(killed, timeout=EXIT_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)


def outlive(owner: int, folder: str) -> None:
    leaders = []
    with os.fdopen(sys.stdin.fileno(), "rb", buffering=0) as pipe:
        while True:
            if select.select([pipe], [], [], PARENT_CHECK_SECONDS)[0]:
                if not (line := pipe.readline()):
                    break
                with suppress(psutil.NoSuchProcess):
                    leaders.append(psutil.Process(int(line)))
            elif os.getppid() != owner:
                break
    sweep(leaders, folder)


if __name__ == "__main__":
    outlive(int(sys.argv[1]), sys.argv[2])
