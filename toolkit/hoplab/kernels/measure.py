"""What engines run for a study: check each case's data, then time all the cases against each other."""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar

from hoplab.apis import registry
from hoplab.errors import HoplabError, UnsupportedError, UsageError
from hoplab.kernels import memory
from hoplab.kernels.cases import ROUNDS, Case, Samples, operation
from hoplab.kernels.team import Team
from hoplab.kernels.timing import BATCH_NS, Contender, interleave
from hoplab.kernels.workloads import collective, echo  # noqa: F401  # Compiled in one go with this module.
from hoplab.kernels.workloads.base import Loop, Workload
from hoplab.units import format_size

T = TypeVar("T")

MEMORY_SHARE = 0.7  # Of what is free. The rest is for the APIs' own copies, and for everybody else.
BASELINE_COPIES = 3  # ZeroMQ may hold a message twice more: on its way out, and on its way in.


def measure(node: Any, cases: Sequence[Case], rounds: int = ROUNDS) -> list[Samples] | None:
    """Each case's samples, on rank 0. A case that cannot run says why in its status."""
    with Field(node, rounds) as field:
        samples = [field.enter(case) for case in cases]
    return samples if node.rank == 0 else None


def workload_for(case: Case, node: Any) -> Workload:
    case.check(node.comm.size)
    module, _, name = operation(case.operation).workload.partition(":")
    return getattr(importlib.import_module(module), name)(case, node.rank, node.comm.size)


class _RefusedError(Exception):
    """Raised on all ranks alike, with a case's status."""


class Field:
    """The contenders that will be interleaved. They are timed on leaving, or sooner to free their memory."""

    def __init__(self, node: Any, rounds: int, batch_ns: int = BATCH_NS) -> None:
        self.node, self._team = node, Team(node)
        self._rounds, self._batch_ns = rounds, batch_ns
        self._contenders: list[Contender] = []
        self._links: dict[str, Any] = {}
        self._room_bytes = MEMORY_SHARE * self._team.numbers(memory.available_bytes()).min()
        self._held_bytes = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if error is None:
                self._time_all()
        finally:
            for link in self._links.values():
                link.close()

    def enter(self, case: Case) -> Samples:
        """Prepare and check a case. Its samples are complete once the field has been left."""
        try:
            workload, samples = self._agreed(partial(self._describe, case))
            self._make_room(workload)
            loop = self._loop(workload, samples.buffers == "shared")
        except _RefusedError as refusal:
            return Samples(str(refusal))
        messages, bytes_sent = self._team.numbers(*workload.traffic()).sum(axis=0).tolist()
        samples.algorithm, samples.counters = (
            workload.algorithm,
            {"messages": messages, "bytes_sent": bytes_sent},
        )
        return self.admit(Contender(loop, workload.timed_per_call, samples), workload.verify(loop))

    def admit(self, contender: Contender, verified: bool) -> Samples:
        """Have a contender timed, if its data was right on every rank."""
        samples, right = contender.samples, self._team.numbers(verified)[:, 0]
        samples.verified, samples.oversubscribed = bool(right.all()), self.node.oversubscribed
        if samples.verified:
            self._contenders.append(contender)
        else:
            samples.status = f"failed: rank {right.argmin()}'s data differs from NumPy's result."
        return samples

    def _describe(self, case: Case) -> tuple[Workload, Samples]:
        api, workload = registry.get(case.api), workload_for(case, self.node)
        transport = case.transport or api.transports[0]
        if transport not in api.transports:
            raise UnsupportedError(
                f"{api.name} does not run on {transport}. Use {' or '.join(api.transports)}."
            )
        if api.baseline and case.buffers == "shared":
            raise UnsupportedError(f"{api.name} has no shared buffers. Use private ones.")
        buffers = case.buffers or ("private" if api.baseline else "shared")
        return workload, Samples(transport=transport, buffers=buffers, dtype=workload.dtype.name)

    def _make_room(self, workload: Workload) -> None:
        copies = BASELINE_COPIES if registry.get(workload.case.api).baseline else 1
        needed = copies * self._team.numbers(self._agreed(partial(workload.footprint_bytes, self.node))).sum()
        if needed > self._room_bytes:
            raise _RefusedError(
                f"skipped: its buffers need {format_size(needed)} of memory, and "
                f"{format_size(self._room_bytes)} can be spared. Use a smaller size or fewer ranks."
            )
        if self._held_bytes + needed > self._room_bytes:
            self._time_all()
        self._held_bytes += needed

    def _loop(self, workload: Workload, shared: bool) -> Loop:
        node, api = self.node, registry.get(workload.case.api)
        if not api.baseline:
            node.comm_over(api.name)  # All ranks open an API together, so before any of them can fail.
        elif api.name not in self._links:
            self._links[api.name] = importlib.import_module(api.module).Link(self._team)

        def build() -> Loop:
            workload.allocate(partial(memory.shared_bytes, node) if shared else memory.private_bytes)
            return (
                workload.python_loop(node, self._links[api.name])
                if api.baseline
                else workload.compiled_loop(node)
            )

        return self._agreed(build)

    def _agreed(self, step: Callable[[], T]) -> T:
        """Take a step that does not communicate. If it fails on any rank, the case ends on all."""
        results, status = [], ""
        try:
            results.append(step())
        except UsageError as error:
            status = f"skipped: {error}"
        except MemoryError:
            status = "skipped: there is no memory for its buffers. Use a smaller size or fewer ranks."
        except HoplabError as error:
            status = f"failed: {error}"
        except Exception as error:  # From a user's own algorithm, say.
            status = f"failed: {type(error).__name__}: {error}"
        if status := self._team.first_text(status):
            raise _RefusedError(status)
        return results[0]

    def _time_all(self) -> None:
        interleave(self.node, self._contenders, self._rounds, self._batch_ns)
        self._contenders, self._held_bytes = [], 0
        self.node.station.shm.arena.sweep()
        self._team.barrier()
