"""The installed MPI library, from compiled code.

Its functions, handles and constants differ between MPICH's family and Open MPI. They are looked up at run
time and kept in a table, so one cached binary serves every library.
"""

import ctypes
import os
import time
from functools import cache
from typing import Any

from hoplab.errors import ClusterError
from hoplab.native.jit import inner, routine
from hoplab.native.memory import stack_words
from hoplab.native.structs import Int32, Struct, field_address
from hoplab.native.upcalls import FAILED, fail, upcall
from hoplab.native.words import call

LARGEST_COUNT = 2**31 - 1
MOST_TRANSFERS = 1 << 18
SEND_PATIENCE_SECONDS = 0.2  # For a receive that has matched to finish with a send's memory.


class Transfer(Struct):
    """A non-blocking call that may use somebody's array."""

    cell: int  # An MPI_Request, of 4 or 8 bytes.
    live: int
    receiving: int
    user: int  # Whatever its owner wants to remember.
    next: "Transfer"


class Mpi(Struct):
    send: int  # These five are the library's functions.
    recv: int
    isend: int
    irecv: int
    test: int
    byte: int
    any_source: int
    status: int  # Room for one, since MPI_STATUS_IGNORE differs too.
    transfers: Transfer
    transfers_used: int
    free_transfers: Transfer


class _Flag(Struct):
    value: Int32


@upcall
def _explain(code: int) -> int:
    raise ClusterError(f"{library().name} failed: {library().words(code)}")


@inner
def outcome(returned: int) -> int:
    """0 or FAILED, for what a function of the library returned."""
    code = returned & 0xFFFFFFFF
    return _explain(code) if code else 0


@inner
def is_over(mpi: Mpi, cell_at: int) -> int:
    """MPI_Test: 1, 0 or FAILED."""
    flag = _Flag(stack_words(0))
    return outcome(call(mpi.test, cell_at, flag, mpi.status)) or flag.value


@routine
def begin(mpi: Mpi, receiving: int, data: int, nbytes: int, rank: int, tag: int, comm: int) -> Transfer:
    """MPI_Irecv or MPI_Isend. `Transfer(0)` has an error set aside."""
    transfer = mpi.free_transfers
    if transfer:
        mpi.free_transfers = transfer.next
    elif mpi.transfers_used < MOST_TRANSFERS:
        transfer = mpi.transfers.at(mpi.transfers_used)
        mpi.transfers_used += 1
    else:
        fail("more than {} calls of MPI are pending. Wait for some of them.", MOST_TRANSFERS)
        return Transfer(0)
    function, cell_at = mpi.irecv if receiving else mpi.isend, field_address(transfer, "cell")
    if outcome(call(function, data, nbytes, mpi.byte, rank, tag, comm, cell_at)) == FAILED:
        return Transfer(0)
    transfer.live, transfer.receiving, transfer.next = 1, receiving, Transfer(0)
    return transfer


@routine
def finish(mpi: Mpi, transfer: Transfer) -> int:
    """1 if the transfer is over, which spends it; 0 if not yet; or FAILED."""
    over = is_over(mpi, field_address(transfer, "cell"))
    if over:
        transfer.live, transfer.next = 0, mpi.free_transfers
        mpi.free_transfers = transfer
    return over


class Library:
    """MPI in this process. mpi4py finds it, starts it and knows its handles."""

    def __init__(self) -> None:
        # Without this, Open MPI ignores an algorithm that is forced later.
        os.environ.setdefault("OMPI_MCA_coll_tuned_use_dynamic_rules", "1")
        try:
            import mpi4py

            # Threads take turns at the endpoint, and "multiple" makes short calls up to six times slower.
            mpi4py.rc.thread_level = "serialized"
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ClusterError(
                f"cannot load MPI: {str(error).splitlines()[0]}. "
                "Install hoplab[mpi], and the mpich or openmpi that the launcher belongs to."
            ) from None
        self.MPI: Any = MPI
        self.symbols = ctypes.CDLL(MPI.__file__)
        self.vendor, version = MPI.get_vendor()
        self.name = f"{self.vendor} {'.'.join(map(str, version))}"
        self._transfers, self._status = Transfer.allocate(MOST_TRANSFERS), (ctypes.c_int64 * 8)()
        self.table = Mpi.allocate(
            **{name: self.address(name.capitalize()) for name in ("send", "recv", "isend", "irecv", "test")},
            byte=self.handle(MPI.BYTE),
            any_source=MPI.ANY_SOURCE,
            status=ctypes.addressof(self._status),
            transfers=self._transfers,
        )

    def address(self, function: str) -> int:
        return ctypes.cast(self.symbols[f"MPI_{function}"], ctypes.c_void_p).value or 0

    @staticmethod
    def handle(thing: Any) -> int:
        """As a signed word: MPICH's handles are ints, and come widened with their sign."""
        return ctypes.c_int64(thing.handle).value

    def words(self, code: int) -> str:
        """MPICH gives a whole stack of calls, which ends with the cause."""
        return self.MPI.Get_error_string(code).strip().splitlines()[-1].rpartition("): ")[2]

    def settle(self) -> bool:
        """Take all arrays back from the library, before they are freed. Returns whether it had any.

        A send cannot be called off, but one that stays unmatched never reads its memory. A receive that has
        matched must be waited for, however long its sender takes.
        """
        table, deadline = self.table, time.monotonic() + SEND_PATIENCE_SECONDS
        live = [each for each in map(self._transfers.at, range(table.transfers_used)) if each.live]
        for transfer in live:
            if transfer.receiving:
                self.symbols.MPI_Cancel(ctypes.c_void_p(transfer.address))
        pending = live
        while pending and (time.monotonic() < deadline or any(each.receiving for each in pending)):
            pending = [each for each in pending if not self._has_ended(each)]
            os.sched_yield()
        for transfer in live:
            transfer.live = 0
        table.update(transfers_used=0, free_transfers=0)
        return bool(live)

    def _has_ended(self, transfer: Transfer) -> bool:
        """Not through `finish`, whose error would replace the one that is ending the call."""
        flag, cell = ctypes.c_int(), ctypes.c_void_p(transfer.address)
        return bool(self.symbols.MPI_Test(cell, ctypes.byref(flag), self._status) or flag.value)


@cache
def library() -> Library:
    """The first call starts MPI, which all ranks of a launcher must do together."""
    return Library()
