"""MPI libraries from their makers' wheels, each in an environment of its own under `.peers/`."""

import hashlib
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from hoplab.errors import HoplabError

ROOT = Path(__file__).parents[2]
SOURCE = Path(__file__).with_name("server.c")
SETUP_SECONDS = 900


class PeerError(HoplabError):
    """A peer that could not be installed, built, started or reached."""


@dataclass(frozen=True)
class Library:
    wheel: str
    launcher_options: tuple[str, ...] = ()

    @property
    def home(self) -> Path:
        return ROOT / ".peers" / self.wheel

    @property
    def installed(self) -> bool:
        return all(any(self.home.glob(f"lib/*/site-packages/{name}-*-info")) for name in self._packages)

    @property
    def version(self) -> str:
        return next(self.home.glob(f"lib/*/site-packages/{self.wheel}-*-info")).stem.partition("-")[2]

    @property
    def _packages(self) -> tuple[str, ...]:
        return (self.wheel, "mpi4py", "numpy")

    def program(self, name: str) -> str:
        """A program of this environment, which is made on first need."""
        if not self.installed:
            print(f"Installing {self.wheel} into .peers/", file=sys.stderr)
            _run(f"make an environment for {self.wheel}", sys.executable, "-m", "venv", self.home)
            pip = (self.home / "bin/python", "-m", "pip", "install", "--quiet", "--only-binary=:all:")
            _run(f"install {self.wheel}", *pip, *self._packages)
        return str(self.home / "bin" / name)

    def c_server(self) -> str:
        server = self.home / f"server-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]}"
        if not server.exists():
            if not shutil.which("cc"):
                raise PeerError("the C peers need a compiler named cc. Install gcc or clang.")
            _run(f"compile {SOURCE.name}", self.program("mpicc"), "-O3", "-o", server, SOURCE)
        return str(server)


MPICH = Library("mpich")
# Engines pin the ranks, each to the core of the engine that it serves.
OPEN_MPI = Library("openmpi", ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none"))


def _run(purpose: str, *command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, timeout=SETUP_SECONDS)
    if done.returncode:
        raise PeerError(f"could not {purpose}:\n{(done.stdout + done.stderr)[-2000:]}")
