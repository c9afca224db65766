"""Run by test_portable.py. Linux's own C functions are bound to `abort`, so a stray call kills a rank."""

import os
import socket
import time

import numpy as np
import pytest

import hoplab as hl
from hoplab.native import descriptors, system


@pytest.fixture(scope="module")
def islands():
    """Shared memory between ranks 0 and 1, and TCP from rank 1 to rank 2 through the gateway at rank 0."""
    with hl.Lab(islands=[hl.Island("a", 2, gateways=1), hl.Island("b", 1)]) as lab:
        yield lab


def test_engines_have_lost_linux_too(islands):
    assert islands.call(lambda comm: (system.LINUX, hasattr(os, "memfd_create"))) == [(False, False)] * 3


@pytest.mark.parametrize(
    "fields",
    [
        {"transport": "shm,tcp", "buffers": "private", "ranks": 2},
        {"api": "sisci,treadmarks,pcor", "ranks": 2},
        {"operation": "alltoall", "algorithm": "linear", "ranks": 3},
    ],
)
def test_data_arrives_intact(islands, fields):
    table = islands.run(hl.Study(size=[8, "512KiB"], **fields), progress=False).table
    assert set(table["status"]) == {"ok"} and table["verified"].all()


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_sleeping_rank_wakes_and_a_deadlock_is_found(islands, ranks):
    def late(comm, sends):
        got = np.zeros(1)
        if comm.rank == 0 and sends:
            time.sleep(0.1)
            comm.send(np.ones(1), 1)
        elif comm.rank == 1:
            comm.recv(got, 0)
        return got[0]

    assert islands.call(late, True, ranks=ranks, timeout=60)[1] == 1
    with pytest.raises(hl.DeadlockError, match="rank 1: waiting for a message from rank 0"):
        islands.call(late, False, ranks=ranks, timeout=60)


def test_shared_arrays_start_as_zeros_when_their_memory_is_used_again(islands):
    def dirty(comm):
        array = comm.empty(10_000)
        found, array[:] = (array.ctypes.data, array.any()), 1
        return found

    first, second = (islands.call(dirty, ranks=1) for _ in range(2))
    assert first == second and not second[0][1]


def test_a_region_maps_other_ranks_pages_and_cannot_be_recorded(islands):
    @hl.kernel(api="smi", compiled=False)
    def swap(smi):
        page = smi.page_size() // 8
        region = smi.create_shreg(2 * page, np.int64)
        region[(1 - smi.rank) * page] = 10 + smi.rank
        smi.barrier()
        return region[smi.rank * page]

    assert islands.call(swap, ranks=2) == [11, 10]
    with pytest.raises(hl.HoplabError, match="only Linux can tell"):
        islands.record(swap, ranks=2)


def test_only_what_is_lent_can_be_borrowed():
    lent, kept = (descriptors.anonymous_file("test", 8) for _ in range(2))
    lender = descriptors.lend(lent)
    os.pwrite(lent, b"shared", 0)
    assert os.pread(descriptors.borrow(lender, lent), 8, 0) == b"shared\0\0"
    os.dup2(kept, lent)
    for descriptor in (kept, lent):
        with pytest.raises(OSError, match="no longer lends"):
            descriptors.borrow(lender, descriptor)


def test_a_closed_connection_is_told_from_a_quiet_one():
    near, far = socket.socketpair()
    with near:
        near.setblocking(False)
        with far:
            assert not system.has_hung_up(near)
        assert system.has_hung_up(near)
