"""What a user holds of an API: an object whose methods work alike in kernels and in plain Python."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from numba.core.errors import TypingError
from numba.extending import overload_method

from hoplab.errors import UsageError
from hoplab.native.jit import BARE, F, inner, jit
from hoplab.native.structs import Struct
from hoplab.native.upcalls import fail
from hoplab.transports.endpoint import Endpoint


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


def from_python(body: Callable[..., Any]) -> Callable[..., Any]:
    """A method's body, as plain Python calls it."""
    compiled = jit(body)

    @functools.wraps(body)
    def explained(*arguments: Any, **keywords: Any) -> Any:
        try:
            return compiled(*arguments, **keywords)
        except (TypingError, TypeError):
            inspect.signature(body).bind(*arguments, **keywords)
            given = ", ".join(type(value).__name__ for value in (*arguments[1:], *keywords.values()))
            names = ", ".join(list(inspect.signature(body).parameters)[1:])
            raise UsageError(
                f"{body.__name__} cannot take ({given}) as ({names}). Give NumPy arrays and whole numbers."
            ) from None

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
