"""Where compiled code is kept, so that it is built once and is never stale.

A module's folder is named by a hash of its source and of everything it imports from hoplab,
inside a folder named by the versions and the CPU. Nothing in a folder ever needs updating.
"""

import ast
import contextlib
import gc
import hashlib
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import platformdirs
from filelock import FileLock

from hoplab.errors import KernelError

SOURCE_ROOT = Path(__file__).parents[2]
COMPILE_SECONDS = 900  # Far beyond any real compile: only a frozen process holds a lock this long.
KEEP_SECONDS = 60 * 24 * 3600  # Longer than a break between terms' labs; older folders are other versions'.
# numba imports SciPy just to see if it is there. A child that is about to end need not tidy up.
_BUILD = """
import gc, os, sys
gc.disable()
sys.path.append({root!r})
sys.modules["scipy"] = None
import numba.np.arraymath
del sys.modules["scipy"]
import {module}
os._exit(0)
"""


@cache
def root() -> Path:
    """`$HOPLAB_CACHE`, else the user's cache folder, else a private temporary one."""
    from llvmlite import binding

    versions = [sys.version, *map(version, ("numba", "llvmlite", "numpy"))]
    cpu = [binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()]
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    name = hashlib.sha256(repr((versions, cpu, settings)).encode()).hexdigest()[:16]
    preferred = Path(os.environ.get("HOPLAB_CACHE") or platformdirs.user_cache_dir("hoplab"))
    for base in (preferred, Path(tempfile.gettempdir()) / f"hoplab-cache-{os.getuid()}"):
        with contextlib.suppress(OSError):
            base.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Loading runs the cached code, so a folder that someone else planted will not do.
            if base is preferred or base.lstat().st_uid == os.getuid():
                (base / name).mkdir(exist_ok=True)
                tempfile.TemporaryFile(dir=base / name).close()
                return base / name
    return Path(tempfile.mkdtemp(prefix="hoplab-cache-"))


def find(file: Path) -> Path:
    """Where to read a file of the cache: in its place, or else in the read-only `$HOPLAB_SHARED_CACHE`."""
    shared = os.environ.get("HOPLAB_SHARED_CACHE")
    if shared and not file.exists() and file.is_relative_to(root()):
        twin = Path(shared, file.relative_to(root().parent))
        if os.access(twin, os.R_OK):
            return twin
    return file


def source_of(module: str) -> Path | None:
    path = SOURCE_ROOT.joinpath(*module.split("."))
    return next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)


@cache
def _read(source: Path) -> tuple[bytes, frozenset[Path]]:
    """A file's digest, and the files of hoplab that its top level imports."""
    text = source.read_bytes()
    modules = []
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                modules.append(submodule if source_of(submodule) else node.module)
    files = (source_of(module) for module in modules if module.startswith("hoplab."))
    return hashlib.sha256(text).digest(), frozenset(filter(None, files))


@cache
def fingerprint(source: Path) -> str:
    """A hash of a file and of all that it imports from hoplab, however indirectly."""
    seen, queue = {source}, [source]
    while queue:
        fresh = _read(queue.pop())[1] - seen
        seen |= fresh
        queue += fresh
    return hashlib.sha256(b"".join(sorted(_read(file)[0] for file in seen))).hexdigest()[:16]


def folder(source: Path) -> Path:
    return root() / f"{source.parent.name}.{source.stem}-{fingerprint(source)}"


@contextlib.contextmanager
def lock(path: Path) -> Iterator[None]:
    """It only saves work. So a full disk, or a frozen holder, costs the lock and not the run."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_name(path.name + ".lock"), timeout=COMPILE_SECONDS))
        yield


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing and compiling make many objects that stay, which Python would search again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def is_built(module: str) -> bool:
    source = source_of(module)
    return source is None or find(folder(source) / "built").exists()


def build(module: str) -> None:
    """Compile a module's routines in a child process, which takes the compiler's memory away with it."""
    source = source_of(module)
    if source is None or is_built(module):
        return
    marker = folder(source) / "built"
    with lock(marker):
        if marker.exists():
            return
        script = _BUILD.format(root=str(SOURCE_ROOT), module=module)
        child = subprocess.run(
            [sys.executable, "-P", "-c", script], capture_output=True, text=True, timeout=COMPILE_SECONDS
        )
        if child.returncode:
            raise KernelError(f"{module} did not compile:\n{child.stderr[-4000:]}")
        with contextlib.suppress(OSError):
            marker.touch()
    _prune()


def load(module: str) -> ModuleType:
    """Import a module of routines, without compiling in this process."""
    if module in sys.modules:
        return importlib.import_module(module)
    build(module)
    with collector_paused():
        return importlib.import_module(module)


def _prune() -> None:
    for old in root().iterdir():
        with contextlib.suppress(OSError):
            last_use = max((file.stat().st_atime for file in old.iterdir()), default=time.time())
            if time.time() - last_use > KEEP_SECONDS:
                shutil.rmtree(old)
