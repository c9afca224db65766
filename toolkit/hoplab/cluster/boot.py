"""An engine's main program: ipengine, after loading the compiled core while the controller still starts."""

import faulthandler
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def hidden(*packages: str) -> Iterator[None]:
    """Makes packages look uninstalled, until a kernel really asks for them."""
    sys.modules.update(dict.fromkeys(packages))  # type: ignore[arg-type]
    yield
    for name in packages:
        del sys.modules[name]


def main() -> None:
    faulthandler.enable(all_threads=False)
    # numba and ipykernel import these just to see if they are there, at a cost in start-up time and memory.
    with hidden("scipy", "debugpy"):
        import ipykernel.debugger  # noqa: F401  # Now, or the kernel would import it later.
        from ipyparallel.engine.app import IPEngine

        from hoplab.cluster.agent import NODE_MODULE
        from hoplab.native import cache

        cache.load(NODE_MODULE)

    class Engine(IPEngine):
        def redirect_output(self, iopub_socket: Any) -> None:
            """Leave the streams alone: the agent forwards what kernels print; the log keeps last words."""

    Engine.launch_instance()


if __name__ == "__main__":
    main()
