"""One generation of engines: launched, numbered as ranks and connected to each other."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle
import ipyparallel
import psutil

from hoplab.cluster import agent
from hoplab.cluster.launch import LOOPBACK, START_SECONDS, Launch
from hoplab.cluster.link import News, Switchboard
from hoplab.errors import ClusterError
from hoplab.native import cache

POLL_SECONDS = 0.02  # Only while starting, when nothing is being timed.

T = TypeVar("T")


class Client(ipyparallel.Client):
    def activate(self, *args: Any, **kwargs: Any) -> None:
        """Leave the notebook's %px magics to the user's own clusters."""


@dataclass(frozen=True)
class Engine:
    id: int  # ipyparallel's, which is not the rank.
    pid: int
    card: dict[str, Any]


class Crew:
    """Engines that live and die together. One thread uses it; any thread may kill its `launch`."""

    def __init__(self, planner: object) -> None:
        self._planner = cloudpickle.dumps(planner)
        self._client: Any = None
        self.switchboard = Switchboard(LOOPBACK)
        self.launch = Launch()
        self.engines: list[Engine] = []  # In rank order.
        self.epoch = 0

    def grow(self, ranks: int, report: Callable[[str], None]) -> None:
        """Start engines until there are `ranks` of them. After an error, the crew must be closed."""
        cold = not cache.is_built(agent.NODE_MODULE)
        note = " (and compiling hoplab's core, which happens only once)" if cold else ""

        def registered() -> list[int] | None:
            ids = self._client.ids if self._client else []
            report(f"Starting engines: {len(ids)} of {ranks} ready{note}")
            return ids if len(ids) >= ranks else None

        registered()
        if not self.engines:
            self.launch.start_controller()
        self.launch.start_engines(ranks - len(self.engines))
        if not self.engines:
            self._connect_client()
        known = {engine.id for engine in self.engines}
        with self.launch.heartbeats():
            ids = self._await(registered)
        self._enlist([each for each in ids if each not in known])

    def apply(self, engine_id: int, function: Callable[..., Any], *args: object) -> Any:
        """Call a function of `agent` on an engine; returns ipyparallel's future."""
        return self._client[engine_id].apply_async(function, *args)

    def forget_results(self) -> None:
        """The client would otherwise remember every call for ever."""
        client = self._client
        for record in (
            client.results,
            client.metadata,
            client.history,
            client._futures,
            client._output_futures,
        ):
            record.clear()

    def is_whole(self) -> bool:
        """Whether, between calls, every process is still there and awake."""
        inbox = self.switchboard.inbox
        hung_up = [inbox.get().news is News.GONE for _ in range(inbox.qsize())]
        processes = [self.launch.controller, *(self.launch.process(each.pid) for each in self.engines)]
        states = {state_of(process) for process in processes if process}
        return not any(hung_up) and states.isdisjoint(OUT_OF_ACTION)

    def close(self) -> None:
        self.launch.close()
        self.switchboard.close()
        if self._client:
            self._client.close(linger=0)

    def _connect_client(self) -> None:
        for_engines = self._await(lambda: self.launch.connection("engine"))  # Written last.
        folder = str(self.launch.folder)
        try:
            self._client = Client(self.launch.connection("client"), ipython_dir=folder, timeout=30)
        except OSError as error:
            self._check_launch()
            raise ClusterError(f"the controller started, but does not answer: {error}") from error
        self.launch.admit_engines(for_engines)

    def _enlist(self, ids: list[int]) -> None:
        address = self.switchboard.address
        ranked = enumerate(ids, len(self.engines))
        answers = self._gather(
            [self.apply(i, agent.join, rank, self._planner, address) for rank, i in ranked]
        )
        engines = self.engines + [Engine(i, *answer) for i, answer in zip(ids, answers, strict=True)]
        cards = [engine.card for engine in engines]
        self._gather([self.apply(engine.id, agent.connect, cards) for engine in engines])
        self._await(lambda: len(self.switchboard.links) == len(engines))
        self.engines = engines

    def _gather(self, futures: list[Any]) -> list[Any]:
        self._await(lambda: all(future.done() for future in futures))
        try:
            return [future.result() for future in futures]
        except ipyparallel.RemoteError as error:
            raise ClusterError(
                f"an engine could not join the others. {error.ename}: {error.evalue}"
            ) from error

    def _await(self, outcome: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + START_SECONDS
        while not (value := outcome()):
            self._check_launch()
            if time.monotonic() > deadline:
                raise ClusterError(f"the engines did not start within {START_SECONDS} s. Try fewer ranks.")
            self.switchboard.answer()
            time.sleep(POLL_SECONDS)
        return value

    def _check_launch(self) -> None:
        for pid, ending in self.launch.endings().items():
            who = "the controller" if pid == self.launch.controller.pid else "an engine"
            raise ClusterError(f"the Lab did not start: {who} {ending}")


OUT_OF_ACTION = {psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED}


def state_of(process: psutil.Process) -> str:
    try:
        return process.status() if process.is_running() else psutil.STATUS_DEAD
    except psutil.NoSuchProcess:
        return psutil.STATUS_DEAD
