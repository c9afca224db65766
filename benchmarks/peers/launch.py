"""Start a peer's ranks where no other machine can reach them."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.peers.libraries import MPICH, OPEN_MPI, ROOT, Library, PeerError
from hoplab.errors import HoplabError
from hoplab.native.isolation import isolated, mpi_files

START_SECONDS = 60
END_SECONDS = 5


@dataclass(frozen=True)
class Peer:
    library: Library
    in_python: bool = False

    def command(self, ranks: int, folder: Path) -> list[str]:
        library = self.library
        python = [library.program("python"), "-m", "benchmarks.peers.server"]
        server = python if self.in_python else [library.c_server()]
        return [library.program("mpiexec"), *library.launcher_options, "-n", str(ranks), *server, str(folder)]


PEERS = {"MPICH": Peer(MPICH), "Open MPI": Peer(OPEN_MPI), "mpi4py": Peer(OPEN_MPI, in_python=True)}
C_PEERS = [name for name, peer in PEERS.items() if not peer.in_python]


def versions() -> str:
    return ", ".join(f"{name} {PEERS[name].library.version}" for name in C_PEERS)


@contextlib.contextmanager
def serving(name: str, ranks: int) -> Iterator[Path]:
    """A folder with a socket for each of the peer's ranks. The peer also ends if its engines die."""
    with tempfile.TemporaryDirectory(prefix="hoplab-peer-") as temporary:
        folder = Path(temporary)
        command = isolated(PEERS[name].command(ranks, folder))
        with (folder / "log").open("w") as log:
            launcher = subprocess.Popen(
                command,
                cwd=ROOT,
                env=os.environ | {"TMPDIR": temporary},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not all((folder / str(rank)).exists() for rank in range(ranks)):
                if launcher.poll() is not None or time.monotonic() > deadline:
                    raise PeerError(f"{name} did not start in a network namespace of its own.")
                time.sleep(0.02)
            yield folder
        except HoplabError as error:
            if said := (folder / "log").read_text(errors="replace")[-2000:]:
                raise PeerError(f"{error}\n{name} said:\n{said}") from error
            raise
        finally:
            leftovers = _shared_files(launcher.pid)
            launcher.terminate()
            try:
                launcher.wait(END_SECONDS)
            except subprocess.TimeoutExpired:
                launcher.kill()
                launcher.wait()
            for file in leftovers:
                file.unlink(missing_ok=True)


def _shared_files(launcher: int) -> set[Path]:
    try:
        return {
            file for rank in psutil.Process(launcher).children(recursive=True) for file in mpi_files(rank.pid)
        }
    except psutil.Error:
        return set()
