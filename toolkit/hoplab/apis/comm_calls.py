"""`comm`'s frequent calls, each with an entry for kernels and one for plain Python.

numba types arrays and integers in C, but a struct, a string or an omitted argument in Python, which is
far slower. So the entries for Python pass only the former.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba.core.errors import TypingError
from numba.extending import overload

from hoplab.apis import messages
from hoplab.apis.handle import method
from hoplab.apis.messages import Circle
from hoplab.apis.scripts import names_key, run_keyed
from hoplab.apis.status import Status
from hoplab.errors import UsageError
from hoplab.native.jit import INLINED, F, bare_jit, inner
from hoplab.native.spans import span_of
from hoplab.native.structs import Struct
from hoplab.native.upcalls import check
from hoplab.native.words import Text

Found = tuple[int, int, int]
_new_tuple = tuple.__new__  # Skips a NamedTuple's constructor, which is written in Python.
_texts: list[ctypes.Array] = []


class _Forwarding:
    def __init__(self, body: Callable[..., Any], from_python: Callable[..., Any]) -> None:
        self.body, self.from_python = body, from_python

    def attach_to_struct(self, owner: type[Struct], name: str) -> None:
        cast(Any, method(self.body)).attach_to_struct(owner, name)
        setattr(owner, name, self.from_python)


def forwarding_method(body: F) -> F:
    """A `method` that only calls a function of this module, so that Python can run it as it is."""
    return cast(F, _Forwarding(body, body))


def same_as(function: Callable[..., Any]) -> Callable[[F], F]:
    """A `forwarding_method` that passes `function` just its own arguments. Python skips the method."""

    def declare(body: F) -> F:
        function.__defaults__, function.__doc__ = body.__defaults__, body.__doc__
        return cast(F, _Forwarding(body, function))

    return declare


def _in_kernels(compiled: Any) -> Callable[[F], F]:
    def declare(function: F) -> F:
        overload(function, jit_options=INLINED, strict=False)(lambda *_: compiled.py_func)
        return function

    return declare


def _refusal(name: str, *given: object) -> UsageError:
    odd = [
        type(each).__name__ for each in given if not isinstance(each, np.ndarray | np.integer | int | None)
    ]
    return UsageError(
        f"{name} cannot take this {' or '.join(odd) or 'input'}. Give NumPy arrays and whole numbers."
    )


@inner
def found(circle: Circle, outcome: int) -> Status:
    check(outcome)
    return Status(circle.found_source, circle.found_tag, circle.found_count)


@inner
def _send(circle: Circle, array: np.ndarray, to: int, tag: int) -> None:
    out = span_of(array, False)
    check(messages.send(circle, out.data, out.nbytes, out.element, to, tag))


@bare_jit
def _send_at(address: int, array: np.ndarray, to: int, tag: int) -> None:
    _send(Circle(address), array, to, tag)


@_in_kernels(_send)
def send(circle: Circle, array: np.ndarray, to: int, tag: int) -> None:
    try:
        _send_at(circle.address, array, to, tag)
    except (TypingError, TypeError):
        raise _refusal("send", array, to, tag) from None


@inner
def _recv(circle: Circle, array: np.ndarray, source: int, tag: int) -> Status:
    got = span_of(array, True)
    return found(circle, messages.recv(circle, got.data, got.nbytes, got.element, source, tag))


@bare_jit
def _recv_at(address: int, array: np.ndarray, source: int, tag: int) -> Found:
    source, tag, count = _recv(Circle(address), array, source, tag)
    return source, tag, count


@_in_kernels(_recv)
def recv(circle: Circle, array: np.ndarray, source: int, tag: int) -> Status:
    try:
        return _new_tuple(Status, _recv_at(circle.address, array, source, tag))
    except (TypingError, TypeError):
        raise _refusal("recv", array, source, tag) from None


@inner
def _sendrecv(circle: Circle, out: np.ndarray, to: int, got: np.ndarray, source: int, tag: int) -> Status:
    a, b = span_of(out, False), span_of(got, True)
    outcome = messages.sendrecv(
        circle, a.data, a.nbytes, a.element, to, b.data, b.nbytes, b.element, source, tag
    )
    return found(circle, outcome)


@bare_jit
def _sendrecv_at(address: int, out: np.ndarray, to: int, got: np.ndarray, source: int, tag: int) -> Found:
    source, tag, count = _sendrecv(Circle(address), out, to, got, source, tag)
    return source, tag, count


@_in_kernels(_sendrecv)
def sendrecv(circle: Circle, out: np.ndarray, to: int, got: np.ndarray, source: int, tag: int) -> Status:
    try:
        return _new_tuple(Status, _sendrecv_at(circle.address, out, to, got, source, tag))
    except (TypingError, TypeError):
        raise _refusal("sendrecv", out, to, got, source, tag) from None


@inner
def _collective(
    circle: Circle,
    name: Text,
    out: np.ndarray | None,
    got: np.ndarray | None,
    op: Text,
    root: int,
    algorithm: Text,
) -> None:
    a, b = span_of(out, False), span_of(got, True)
    key = names_key(name, op, algorithm)
    check(
        run_keyed(
            circle,
            key,
            name,
            a.data,
            a.nbytes,
            a.element,
            b.data,
            b.nbytes,
            b.element,
            op,
            root,
            algorithm,
            0,
        )
    )


@bare_jit
def _collective_at(
    address: int,
    name: int,
    out: np.ndarray | None,
    got: np.ndarray | None,
    op: int,
    root: int,
    algorithm: int,
) -> None:
    _collective(Circle(address), name, out, got, op, root, algorithm)


@functools.cache
def _addresses(*texts: str) -> tuple[int, ...]:
    _texts.extend(buffers := [ctypes.create_string_buffer(str.encode(text)) for text in texts])
    return tuple(map(ctypes.addressof, buffers))


@_in_kernels(_collective)
def collective(
    circle: Circle,
    name: str,
    out: np.ndarray | None,
    got: np.ndarray | None,
    op: str,
    root: int,
    algorithm: str,
) -> None:
    try:
        name_at, op_at, algorithm_at = _addresses(name, op, algorithm)
    except TypeError:
        raise UsageError(
            f'{name} takes its op and its algorithm by name, such as "sum" and "auto".'
        ) from None
    try:
        _collective_at(circle.address, name_at, out, got, op_at, root, algorithm_at)
    except (TypingError, TypeError):
        raise _refusal(name, out, got, root) from None
