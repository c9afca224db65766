"""Threads by name and attribute. Rank 0's warden keeps them."""

from numbers import Real
from typing import Any

from hoplab.errors import CommError, UsageError

Attributes = dict[str, Any]


def plain_name(name: object) -> str:
    if not isinstance(name, str):
        raise UsageError(f"a name must be a string, not {name!r}.")
    return str(name)


def plain_attributes(attributes: Attributes) -> Attributes:
    for key, value in attributes.items():
        if not isinstance(value, str | Real):
            raise UsageError(f"the attribute {key} must be a string or a number, not {value!r}.")
    return attributes


class Directory:
    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self._entries: dict[int, tuple[str | None, Attributes]] = {}

    def register(self, thread: int, name: str | None, attributes: Attributes) -> None:
        if name is not None and self.names.get(name, thread) != thread:
            raise CommError(f"thread {self.names[name]} already has the name {name!r}. Choose another.")
        self.forget(thread)
        self._entries[thread] = name, attributes
        if name is not None:
            self.names[name] = thread

    def forget(self, thread: int) -> None:
        name, _ = self._entries.pop(thread, (None, None))
        if name is not None:
            del self.names[name]

    def find(self, wanted: Attributes) -> list[int]:
        return sorted(thread for thread, (_, held) in self._entries.items() if wanted.items() <= held.items())
