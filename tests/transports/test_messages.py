"""What every transport must do, seen through `comm` on real engines."""

import time

import numpy as np
import pytest

import hoplab as hl
from tests.transports import labs

over = labs.over

KIB = 1024
# Each side of every size at which a message takes another way.
EDGES = [0, 32, 256, 4 * KIB, 16 * KIB, 32 * KIB, 64 * KIB, 512 * KIB, 2048 * KIB]
SIZES = np.array([size + extra for size in EDGES for extra in (-1, 0, 1) if size + extra >= 0] + [9_000_001])
GUARD = 64


def buffer(comm, nbytes, shared):
    return comm.empty(nbytes, np.uint8) if shared else np.empty(nbytes, np.uint8)


def write(array, seed):
    for index in range(len(array)):
        array[index] = (index * 31 + (index >> 9) + seed) & 0xFF


def holds(array, seed):
    wrong = 0
    for index in range(len(array)):
        wrong += array[index] != (index * 31 + (index >> 9) + seed) & 0xFF
    return wrong == 0


@hl.kernel
def pass_round(comm, sizes, shared_out, shared_got, together):
    """Returns the sizes that arrived wrong, or overran."""
    right, left, wrong = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size, []
    for nbytes in sizes:
        out, got = buffer(comm, nbytes + 3, shared_out)[3:], buffer(comm, nbytes + GUARD, shared_got)
        write(out, comm.rank)
        got[:] = 0xEE
        if together:
            status = comm.sendrecv(out, right, got, left)
        elif comm.rank == 0:
            comm.send(out, right)
            status = comm.recv(got, left)
        else:
            status = comm.recv(got, left)
            comm.send(out, right)
        if status.size != nbytes or not holds(got[:nbytes], left) or (got[nbytes:] != 0xEE).any():
            wrong.append(nbytes)
    return wrong


@pytest.mark.parametrize("shared_out", [True, False])
@pytest.mark.parametrize("shared_got", [True, False])
@pytest.mark.parametrize(("ranks", "together"), [(1, True), (2, True), (2, False), (4, True), (3, False)])
def test_every_size_arrives_whole_and_no_more(over, ranks, together, shared_out, shared_got):
    assert over.call(pass_round, SIZES, shared_out, shared_got, together, ranks=ranks) == [[]] * ranks


def test_a_gibibyte_arrives(over):
    assert over.call(pass_round, np.array([1 << 30]), True, False, False, ranks=2) == [[], []]


@hl.kernel
def storm(comm, messages, window):
    """Everybody floods everybody, who receive from any source. Returns how many came right and in order."""
    np.random.seed(comm.rank)
    expected, good = np.zeros(comm.size, np.int64), 0
    got = np.empty(40 * KIB, np.uint8)
    for start in range(0, messages, window):
        sends = []
        for serial in range(start, start + window):
            out = np.empty(np.random.randint(len(got) if serial % 50 == 0 else 100), np.uint8)
            write(out, serial + comm.rank)
            sends.extend([comm.isend(out, peer, serial) for peer in range(comm.size)])
        for _ in range(window * comm.size):
            source, tag, size = comm.recv(got, hl.ANY_SOURCE, hl.ANY_TAG)
            good += tag == expected[source] and holds(got[:size], tag + source)
            expected[source] += 1
        for send in sends:
            send.wait()
        comm.barrier()
    return good


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_flood_beyond_the_rings_loses_repeats_and_reorders_nothing(over, ranks):
    messages = 70_000 if over.transport == "shm" else 3000  # Past the point where a ring's numbers wrap.
    assert over.call(storm, messages, 1000, ranks=ranks) == [messages * ranks] * ranks


def out_of_order(comm):
    if comm.rank == 0:
        long = comm.isend(np.full(100_000, 1), 1, tag=1)  # Nothing else keeps this array alive.
        for tag in (2, 3, 2):
            comm.send(np.full(1, tag * 10 + tag % 2), 1, tag)
        return long.wait().size
    got = np.zeros((4, 100_000), np.int64)
    tags = [comm.recv(row, 0, tag).tag for row, tag in zip(got, (3, 2, 1, hl.ANY_TAG), strict=True)]
    return tags, got[:, 0].tolist(), int(got[2].sum())


def test_tags_pick_messages_out_of_order(over):
    assert over.call(out_of_order, ranks=2)[1] == ([3, 2, 1, 2], [31, 20, 1, 20], 100_000)


def wait_for_a_sleeper(comm):
    comm.sendrecv(np.zeros(1), comm.rank, np.zeros(1), comm.rank)
    comm.barrier()
    before = time.thread_time()
    if comm.rank == 0:
        time.sleep(1)
    comm.barrier()
    return time.thread_time() - before


def test_a_long_wait_sleeps(over):
    assert over.call(wait_for_a_sleeper, ranks=2)[1] < 0.3


def leave_messages_behind(comm):
    comm.isend(np.ones(100_000), 1 - comm.rank)
    comm.irecv(np.ones(1), 1 - comm.rank, tag=9)
    for _ in range(1000):
        comm.isend(np.ones(1), 1 - comm.rank)
    raise RuntimeError("on purpose")


def test_nothing_of_a_failed_call_reaches_the_next(over):
    with pytest.raises(hl.HoplabError, match="on purpose"):
        over.call(leave_messages_behind, ranks=2)
    assert over.call(pass_round, SIZES, False, False, True, ranks=2) == [[], []]
