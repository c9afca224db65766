"""The one spelling of a choice with options: `ring`, `mesh:4x4`, `fattree:arity=4,levels=2`."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field

from hoplab.errors import UsageError, unknown_name


@dataclass(frozen=True)
class Spec:
    name: str
    argument: str = ""
    options: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "Spec":
        name, _, rest = text.partition(":")
        argument, options = "", {}
        for part in filter(None, (part.strip() for part in rest.split(","))):
            key, equals, value = (piece.strip() for piece in part.partition("="))
            if not equals and not argument:
                argument = part
            elif not key or not value:
                raise UsageError(f"cannot read {part!r} in {text!r}. Write options as name=value.")
            elif key in options:
                raise UsageError(f"{key} is given twice in {text!r}. Keep one.")
            else:
                options[key] = value
        return cls(name.strip().lower(), argument, options)

    def allow(self, keys: Collection[str]) -> None:
        """Refuse any option that is not among `keys`."""
        for key in self.options:
            if not keys:
                raise UsageError(f"{self.name} takes no options. Leave out {key}.")
            if key not in keys:
                raise unknown_name("option", key, keys, where=self.name)

    def __str__(self) -> str:
        parts = [self.argument, *(f"{key}={value}" for key, value in self.options.items())]
        rest = ",".join(filter(None, parts))
        return f"{self.name}:{rest}" if rest else self.name


def names_a_file(text: str, names: Collection[str]) -> bool:
    """Whether a choice is meant as a path. One of `names` wins over a file that is called the same."""
    name = text.partition(":")[0].strip().lower()
    return name not in names and (not {"/", "."}.isdisjoint(name) or os.path.isfile(text))  # noqa: PTH113
