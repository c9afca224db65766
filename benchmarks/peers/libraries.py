"""MPI libraries from their makers' wheels, each in an environment of its own under `.peers/`."""

import hashlib
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from hoplab.errors import HoplabError

ROOT = Path(__file__).parents[2]
SOURCE = Path(__file__).with_name("server.c")
SETUP_SECONDS = 900
INTEL_WHEEL = "impi-rt"


class PeerError(HoplabError):
    """A peer that could not be installed, built, started or reached."""


@dataclass(frozen=True)
class Library:
    wheel: str
    launcher_options: tuple[str, ...] = ()
    beside: tuple[str, ...] = ("mpi4py", "numpy")  # What else its environment holds.

    @property
    def home(self) -> Path:
        return ROOT / ".peers" / self.wheel

    @property
    def installed(self) -> bool:
        return all(map(self._record, (self.wheel, *self.beside)))

    @property
    def version(self) -> str:
        self._install()
        return self._record(self.wheel)[0].stem.partition("-")[2]

    def _record(self, package: str) -> list[Path]:
        return list(self.home.glob(f"lib/*/site-packages/{package.replace('-', '_')}-*-info"))

    def program(self, name: str) -> str:
        self._install()
        return str(self.home / "bin" / name)

    def _install(self) -> None:
        """Make the environment, on first need."""
        with self._turn():
            if not self.installed:
                print(f"Installing {self.wheel} into .peers/", file=sys.stderr)
                _run(f"make an environment for {self.wheel}", sys.executable, "-m", "venv", self.home)
                pip = (self.home / "bin/python", "-m", "pip", "install", "--quiet", "--only-binary=:all:")
                _run(f"install {self.wheel}", *pip, self.wheel, *self.beside)

    def launcher(self, ranks: int, *options: str) -> list[str]:
        return [
            *self.environment,
            self.program("mpiexec"),
            *self.launcher_options,
            *options,
            "-n",
            str(ranks),
        ]

    def c_server(self) -> str:
        server = self.home / f"server-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]}"
        compiler = self.program("mpicc")
        with self._turn():
            if not server.exists():
                if not shutil.which("cc"):
                    raise PeerError("the C peers need a compiler named cc. Install gcc or clang.")
                _run(f"compile {SOURCE.name}", *self.environment, compiler, "-O3", "-o", server, SOURCE)
        return str(server)

    @property
    def environment(self) -> tuple[str, ...]:
        """What goes before a command, for a library that cannot find its own files."""
        places = ("env", f"I_MPI_ROOT={self.home}", f"LD_LIBRARY_PATH={self.home / 'lib'}")
        return places if self.wheel == INTEL_WHEEL else ()

    def _turn(self) -> FileLock:
        self.home.parent.mkdir(exist_ok=True)
        return FileLock(self.home.with_suffix(".lock"), timeout=SETUP_SECONDS)


MPICH = Library("mpich")
# Engines pin the ranks, each to the core of the engine that it serves.
OPEN_MPI = Library("openmpi", ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none"))
WITH_NUMBA_MPI = replace(OPEN_MPI, beside=(*OPEN_MPI.beside, "numba-mpi"))
INTEL_MPI = Library(
    INTEL_WHEEL, ("-genv", "I_MPI_PIN", "0", "-genv", "I_MPI_FABRICS", "shm"), ("impi-devel",)
)


def _run(purpose: str, *command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, timeout=SETUP_SECONDS)
    if done.returncode:
        raise PeerError(f"could not {purpose}:\n{(done.stdout + done.stderr)[-2000:]}")
