"""The three ways in which hoplab compiles a function: `@jit`, `@inner` and `@routine`."""

import contextlib
import ctypes
import hashlib
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import types
from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher

from hoplab.native import cache
from hoplab.native.pipeline import Compiler
from hoplab.native.words import Symbol, signature_of

F = TypeVar("F", bound=Callable[..., Any])

# Without reference counts or Python's checks on division, a function can neither allocate nor raise.
BARE: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "pipeline_class": Compiler}
# A call between numba's functions passes results and errors through memory: 3 ns each, on a path of 30.
INLINED = {**BARE, "forceinline": True}
_NO_C_ENTRY = {"nopython": True, "no_cfunc_wrapper": True}


class Store(NullCache):
    """A file for each compiled signature, and no index: writers that meet cannot mix their entries up."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name.replace("<", "").replace(">", "")

    def path(self, signature: Any) -> Path:
        arguments = repr(tuple(sigutils.normalize_signature(signature)[0]))
        return self.folder / f"{self.name}-{hashlib.sha256(arguments.encode()).hexdigest()[:16]}"

    def turn(self, signature: Any) -> contextlib.AbstractContextManager[Any]:
        """Held while compiling, so that other processes wait and then load."""
        path = self.path(signature)
        return contextlib.nullcontext() if cache.find(path).exists() else cache.lock(path)

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        try:
            stored = cache.find(self.path(signature)).read_bytes()
        except OSError:
            return None
        if hashlib.sha256(stored[32:]).digest() != stored[:32]:
            return None
        if not hasattr(context, "hoplab_refreshed"):  # Slow, and loading needs it only once.
            context.refresh()
            context.hoplab_refreshed = True
        return CompileResult._rebuild(context, *pickle.loads(stored[32:]))

    def save_overload(self, signature: Any, result: CompileResult) -> None:
        if result.lifted or result.library.has_dynamic_globals:
            return  # It holds addresses of this process.
        if isinstance(result.signature.return_type, types.Generator):
            return  # numba lets other code call a generator only in the process that compiled it.
        path, payload = self.path(signature), serialize.dumps(result._reduce())
        partial = path.with_name(f"{path.name}.{os.getpid()}")
        with contextlib.suppress(OSError):  # A full disk costs the cache, not the run.
            path.parent.mkdir(exist_ok=True)
            try:
                partial.write_bytes(hashlib.sha256(payload).digest() + payload)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)


class CachedDispatcher(CPUDispatcher):
    def compile(self, sig: Any) -> Any:
        with global_compiler_lock, self._cache.turn(sig):
            return super().compile(sig)


class Helper(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """numba would compile it anew for each constant that it is given, which inlining folds anyway."""
        constants = types.IntegerLiteral | types.BooleanLiteral
        general = tuple(kind.literal_type if isinstance(kind, constants) else kind for kind in args)
        with contextlib.suppress(TypingError):  # It needs a constant, as an index into a tuple may.
            return super().get_call_template(general, kws)
        return super().get_call_template(args, kws)


def _split(options: dict[str, Any]) -> tuple[dict[str, Any], type]:
    """`numba.jit`'s options, as the classes behind it take them."""
    options = dict(options)
    return options, options.pop("pipeline_class", Compiler)


def _store(function: Callable[..., Any]) -> Store:
    return Store(cache.folder(Path(function.__code__.co_filename)), function.__qualname__)


def jit(function: F, **options: Any) -> F:
    """Callable from Python without the GIL. Compiled on the first call, once for all processes."""
    options, pipeline = _split({"nogil": True, "_nrt": True, **_NO_C_ENTRY, **options})
    dispatcher = CachedDispatcher(function, targetoptions=options, pipeline_class=pipeline)
    dispatcher._cache = _store(function)
    return cast(F, dispatcher)


def bare_jit(function: F) -> F:
    """`jit` for a function that makes no array, which spares its arguments their reference counts."""
    return jit(function, **BARE)


def inner(function: F, **options: Any) -> F:
    """A helper of compiled code, copied into each caller. It cannot allocate or return arrays."""
    options, pipeline = _split({"no_cpython_wrapper": True, **_NO_C_ENTRY, **INLINED, **options})
    return cast(F, Helper(function, targetoptions=options, pipeline_class=pipeline))


class Routine(Symbol):
    """Compiled once and called by address, so that its callers compile and load quickly."""

    def __init__(self, function: Callable[..., Any]) -> None:
        signature = signature_of(function)
        self._compiled = CFunc(function, (signature.args, signature.return_type), {}, *_split(INLINED))
        self._compiled._cache = store = _store(function)
        with global_compiler_lock, store.turn(signature):
            self._compiled.compile()
        super().__init__(function, self._compiled.address, ctypes.c_int64)


def routine(function: F) -> F:
    """A C function of integers and structs, typed by its annotations, and compiled or loaded on import.

    Python and compiled code both call it by name; `pointer_to` gives its address for `words.call`.
    It reports an error by returning `fail(...)`, never by raising.
    """
    return cast(F, Routine(function))


def pointer_to(function: Callable[..., Any]) -> int:
    """The address of a routine, in Python."""
    return cast(Symbol, function).address
