"""Start a peer's ranks where no other machine can reach them."""

import contextlib
import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.peers.libraries import INTEL_MPI, MPICH, OPEN_MPI, ROOT, WITH_NUMBA_MPI, Library, PeerError
from hoplab.errors import HoplabError
from hoplab.native.isolation import isolated, mpi_files

START_SECONDS = 60
END_SECONDS = 5


@dataclass(frozen=True)
class Peer:
    library: Library
    binding: str | None = None  # The Python package that calls the library, in place of a C program.
    module: str = "benchmarks.peers.server"

    def command(self, ranks: int, folder: Path) -> list[str]:
        library = self.library
        python = [library.program("python"), "-m", self.module]
        server = [*python, self.binding] if self.binding else [library.c_server()]
        return [*library.launcher(ranks), *server, str(folder)]


PEERS = {
    "MPICH": Peer(MPICH),
    "Open MPI": Peer(OPEN_MPI),
    **({"Intel MPI": Peer(INTEL_MPI)} if platform.machine() == "x86_64" else {}),
    "mpi4py": Peer(OPEN_MPI, "mpi4py"),
    "numba-mpi": Peer(WITH_NUMBA_MPI, "numba-mpi"),
}
C_PEERS = ["MPICH", "Open MPI"]  # What the targets name. The further aims take every C library.
EVERY_C_PEER = [name for name, peer in PEERS.items() if not peer.binding]


def versions(names: Sequence[str] = C_PEERS) -> str:
    return ", ".join(f"{name} {PEERS[name].library.version}" for name in names)


@contextlib.contextmanager
def serving(name: str, ranks: int, peer: Peer | None = None) -> Iterator[Path]:
    """A folder with a socket for each of the peer's ranks. The peer also ends if its engines die."""
    with tempfile.TemporaryDirectory(prefix="hoplab-peer-") as temporary:
        folder = Path(temporary)
        command = isolated((peer or PEERS[name]).command(ranks, folder))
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
