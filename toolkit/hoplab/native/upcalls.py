"""From compiled code back into Python: for rare, slow work, and for errors.

An exception cannot cross a routine. So `fail` sets one aside and returns FAILED, each caller passes
that on, and `check`, at the edge where the user's code called, raises it.
"""

import ctypes
import inspect
import threading
from collections.abc import Callable
from typing import Any, cast, get_type_hints

from llvmlite import ir

from hoplab.errors import CommError
from hoplab.native.jit import F, inner
from hoplab.native.structs import WORD
from hoplab.native.words import Symbol, Text, instruction

FAILED = -1
_set_aside = threading.local()


class Upcall(Symbol):
    def __init__(self, function: Callable[..., Any]) -> None:
        hints = get_type_hints(function)
        readers = [_reader(hints[name]) for name in inspect.signature(function).parameters]

        def enter(*words: int) -> int:
            try:
                return int(function(*(read(word) for read, word in zip(readers, words, strict=True))) or 0)
            except BaseException as error:
                _set_aside.error = error
                return FAILED

        self._callback = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + len(readers)))(enter)
        super().__init__(
            function, cast(int, ctypes.cast(self._callback, ctypes.c_void_p).value), ctypes.c_int64
        )


def read_text(address: int) -> str:
    return ctypes.string_at(address).decode("latin-1")


def _reader(annotation: Any) -> Callable[[int], Any]:
    return read_text if annotation in (str, Text) else annotation


def upcall(function: F) -> F:
    """A Python function that compiled code calls with words. If it raises, the call returns FAILED."""
    return cast(F, Upcall(function))


@upcall
def _fail(message: Text, first: int, second: int, third: int, fourth: int) -> int:
    raise CommError(str(message).format(first, second, third, fourth))


@instruction
def fail(builder: ir.IRBuilder, message: ir.Value, *numbers: ir.Value) -> ir.Value:
    """`return fail("no rank {}", rank)` sets a CommError aside. It takes up to four numbers."""
    return cast(Symbol, _fail).emit(builder, message, *numbers, *[WORD(0)] * (4 - len(numbers)))


class SetAsideError(Exception):
    """Compiled code can raise only a fixed class. Raising this one raises the error set aside."""

    def __init__(self) -> None:
        if hasattr(_set_aside, "error"):
            raise vars(_set_aside).pop("error")


@inner
def check(outcome: int) -> int:
    """Raise if `outcome` is FAILED. In Python, call `checked`."""
    if outcome == FAILED:
        raise SetAsideError
    return outcome


checked: Callable[[int], int] = cast(Any, check).py_func
