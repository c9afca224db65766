"""What a user holds of an API: an object whose methods work alike in kernels and in plain Python."""

import functools
import inspect
import reprlib
from collections.abc import Callable
from inspect import Parameter
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload_method

from hoplab.apis.shared import empty_shared
from hoplab.errors import UsageError
from hoplab.native.jit import BARE, F, inner, jit
from hoplab.native.structs import Struct
from hoplab.native.upcalls import fail
from hoplab.transports.endpoint import Endpoint

T = TypeVar("T", bound=type)

# What fits an annotation, and its name in an error.
_KINDS: dict[type, tuple[type, str]] = {
    int: (Integral, "a whole number"),
    bool: (Integral, "True or False"),
    float: (Real, "a number"),
    str: (str, "a string"),
    np.ndarray: (np.ndarray, "a NumPy array"),
    NoneType: (NoneType, "None"),
}


class Handle(Struct):
    endpoint: Endpoint
    rank: int
    size: int

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: rank {self.rank} of {self.size}>"


@inner
def check_rank(handle: Handle, rank: int) -> int:
    if 0 <= rank < handle.size:
        return 0
    return fail("there is no rank {}. The ranks are 0 to {}.", rank, handle.size - 1)


def empty(self: Handle, shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Like `np.empty`, in memory that ranks on this host read directly: a long message costs one copy."""
    return empty_shared(self.endpoint, shape, dtype)


def by_name(call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> dict[str, Any]:
    """The arguments after the first that have a name of their own."""
    signature = inspect.signature(call)
    _, *given = signature.bind(*arguments, **keywords).arguments.items()
    return {
        name: value for name, value in given if signature.parameters[name].kind != Parameter.VAR_POSITIONAL
    }


def refusal(name: str, call: Callable[..., Any], given: dict[str, Any]) -> UsageError:
    """Why numba could not compile `call` for these arguments, as far as its annotations tell."""
    for parameter, value in given.items():
        hint = call.__annotations__.get(parameter)
        kinds = get_args(hint) if isinstance(hint, UnionType) else (hint,)
        if all(isinstance(kind, type) and kind is not Any for kind in kinds):
            wanted = dict(_KINDS.get(kind, (kind, f"a value of type {kind.__name__}")) for kind in kinds)
            if not isinstance(value, tuple(wanted)):
                odd, remedy = type(value).__name__, " or ".join(wanted.values())
                return UsageError(f"{name} cannot take this {odd} for `{parameter}`. Give {remedy}.")
    told = (
        f"an array of {value.dtype}" if isinstance(value, np.ndarray) else reprlib.repr(value)
        for value in given.values()
    )
    return UsageError(f"{name} cannot take ({', '.join(told)}). Give values that a kernel could hold.")


def from_python(body: Callable[..., Any]) -> Callable[..., Any]:
    """A method's body, as plain Python calls it."""
    compiled = jit(body)

    @functools.wraps(body)
    def explained(*arguments: Any, **keywords: Any) -> Any:
        try:
            return compiled(*arguments, **keywords)
        except (TypingError, TypeError):
            raise refusal(body.__name__, body, by_name(body, *arguments, **keywords)) from None

    return explained


class _Method:
    def __init__(self, body: Callable[..., Any], options: dict[str, Any]) -> None:
        self.body, self.options = body, options

    def attach_to_struct(self, owner: type[Struct], name: str) -> None:
        body = self.body

        @functools.wraps(body)
        def choose(*_: Any, **__: Any) -> Callable[..., Any]:
            return body

        setattr(owner, name, from_python(body))
        overload_method(owner.TYPE_CLASS, name, jit_options=self.options, strict=False)(choose)


def method(body: F) -> F:
    """A method of a Struct, compiled into its callers. Keep it to a check and a call of a routine."""
    return cast(F, _Method(body, BARE))


def allocating_method(body: F) -> F:
    """A `method` that may make arrays."""
    return cast(F, _Method(body, {"_nrt": True}))


def with_methods(owner: T) -> T:
    """Make each public function of a NamedTuple a `method`."""

    def attach(body: Callable[..., Any]) -> None:
        @functools.wraps(body)
        def choose(self: types.BaseNamedTuple, *_: Any, **__: Any) -> Any:
            return body if self.instance_class is owner else None

        setattr(owner, body.__name__, from_python(body))
        overload_method(types.BaseNamedTuple, body.__name__, jit_options=BARE, strict=False)(choose)

    for name, member in list(vars(owner).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            attach(member)
    return owner
