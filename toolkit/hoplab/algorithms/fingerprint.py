"""Telling an edited algorithm from the one that stored results were made with."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import numpy as np


def code_fingerprint(function: Callable[..., None]) -> str:
    """A hash of the bytecode, which a function typed at a prompt has even when it has no source file."""
    return hashlib.sha256("\n".join(_describe(function, set())).encode()).hexdigest()[:16]


def _describe(value: Any, seen: set[int]) -> Iterator[str]:
    if inspect.isfunction(value := inspect.unwrap(value) if callable(value) else value):
        if id(value) not in seen:
            seen.add(id(value))
            used = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__, used, enclosed]
            yield from _describe(parts, seen)
    elif isinstance(value, CodeType):
        yield from _describe([value.co_code, value.co_names, value.co_consts], seen)
    elif isinstance(value, list | tuple | dict):
        yield f"{len(value)} items"
        for item in value.items() if isinstance(value, dict) else value:
            yield from _describe(item, seen)
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, np.ndarray):
        yield repr(value.tolist())
    elif isinstance(value, int | float | str | bytes | range | np.generic):
        yield repr(value)
    else:  # Modules, classes and other objects, whose repr may hold an address or a path.
        yield getattr(value, "__name__", type(value).__name__)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
