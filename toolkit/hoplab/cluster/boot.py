"""An engine's main program: ipengine, after loading the compiled core while the controller still starts."""

import faulthandler
from typing import Any

from ipyparallel.engine.app import IPEngine

from hoplab.cluster.agent import NODE_MODULE
from hoplab.native import cache


class Engine(IPEngine):
    def redirect_output(self, iopub_socket: Any) -> None:
        """Leave the streams alone: the agent forwards what kernels print, and the log keeps last words."""


if __name__ == "__main__":
    faulthandler.enable(all_threads=False)
    cache.load(NODE_MODULE)
    Engine.launch_instance()
