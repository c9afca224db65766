"""A pool of warm engines that runs one function on many ranks, and survives their faults."""

import threading
import weakref
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import cloudpickle
import psutil

from hoplab.cluster.job import Job, Request
from hoplab.cluster.steward import Steward
from hoplab.errors import StoppedError, UsageError

ENGINE_BYTES = 100 * 2**20  # Less than any engine's own memory: what this refuses could never have run.


class Pool:
    """Engines start on first need and end with `close`, with the pool's collection or with this process.

    Any thread may call it: calls take turns, and callbacks run on the thread that made the call.
    `on_progress` gets a line on what is being waited for, and an empty one once the ranks are running.
    """

    def __init__(self, planner: object) -> None:
        self._planner = planner
        self._steward = Steward(planner)
        self._finalizer = weakref.finalize(self, self._steward.close)

    @property
    def pids(self) -> list[int]:
        """The process id of each rank that is up."""
        crew = self._steward.crew
        return [engine.pid for engine in crew.engines] if crew else []

    @property
    def ranks(self) -> int:
        return len(self.pids)

    def ensure(
        self,
        ranks: int,
        *,
        stop: threading.Event | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> None:
        """Wait until at least `ranks` engines are up. `stop` ends the wait, but not their start."""
        self._submit(Job(check_ranks(ranks), None, on_progress), stop)

    def run(
        self,
        target: str,
        *args: object,
        ranks: int,
        timeout: float | None = None,
        stop: threading.Event | None = None,
        on_frame: Callable[[int, Any], None] | None = None,
        on_progress: Callable[[str], None] | None = None,
        cells: dict[str, str] | None = None,
    ) -> list[Any]:
        """Run `target`, a "package.module:function", as `function(node, *args)` on each of the first ranks.

        Returns their results in rank order, or raises KernelError, DeadlockError, StoppedError or
        ClusterError. `timeout` leaves out the time to start and to compile. `on_frame(rank, frame)` gets
        what ranks pass to `node.publish`. `cells` maps the aliases in shipped code to the files they mean.
        """
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise UsageError(f"timeout must be a positive number of seconds or None, not {timeout!r}.")
        request = Request(target, cloudpickle.dumps((self._planner, args)), timeout, cells or {})
        return self._submit(Job(check_ranks(ranks), request, on_progress, on_frame), stop)

    def close(self) -> None:
        self._finalizer()

    def _submit(self, job: Job, stop: threading.Event | None) -> Any:
        if stop and stop.is_set():
            raise StoppedError("stopped before any rank had begun.")
        memory_bytes = psutil.virtual_memory().total
        if job.ranks > self.ranks and job.ranks * ENGINE_BYTES > memory_bytes:
            raise UsageError(
                f"{job.ranks} engines do not fit in this machine's {memory_bytes / 2**30:.0f} GiB of memory. "
                'Use fewer ranks, or origin="simulated".'
            )
        self._steward.submit(job)
        return job.wait(stop)


def check_ranks(ranks: Any) -> int:
    if isinstance(ranks, bool) or not isinstance(ranks, Integral) or int(ranks) < 1:
        raise UsageError(f"ranks must be a whole number, 1 or more, not {ranks!r}.")
    return int(ranks)
