"""The agreement on cores, between real processes and users."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import hoplab as hl
from hoplab.cluster import cores
from hoplab.cluster.cores import Cores
from hoplab.cluster.policy import Policy, read_policy
from tests.server.waiting import until

HOLDER = """
import os, sys
from hoplab.cluster.cores import Cores, Policy
if os.geteuid() == 0:
    os.setuid(int(sys.argv[2]))
os.umask(0o077)
with Cores(Policy(queue=True, folder=sys.argv[1])).held([0, 1], 2, lambda _: None, bool) as held:
    print(held, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def policy():
    """Under /tmp, since other users cannot enter pytest's folders."""
    base = Path(tempfile.mkdtemp(dir="/tmp"))
    base.chmod(0o777)
    yield Policy(queue=True, wait_minutes=2, folder=str(base / "cores"))
    shutil.rmtree(base)


def held(policy, count, cpus=range(4)):
    return Cores(policy).held(cpus, count, lambda _: None, bool)


def test_calls_get_cores_apart_and_all_or_none(policy):
    policy = replace(policy, queue=False)
    with (
        held(policy, 1) as first,
        held(policy, 2) as second,
        held(policy, 2) as third,
        held(policy, 1) as last,
    ):
        assert (first, second, third, last) == ((0,), (1, 2), (), (3,))
    with held(policy, 4) as all_again:
        assert all_again == (0, 1, 2, 3)


def test_a_small_call_does_not_overtake_a_large_one(policy, monkeypatch):
    monkeypatch.setattr(cores, "VOID_SECONDS", 100)  # However loaded the machine is.
    served = []

    def call(count):
        with held(policy, count):
            served.append(count)

    with ThreadPoolExecutor(2) as threads, held(policy, 3):
        for place, count in enumerate([4, 1], 1):
            threads.submit(call, count)
            until(lambda place=place: len(Cores(policy).tickets()) == place)
        assert served == []
    assert served == [4, 1] and not Cores(policy).tickets()


def test_another_user_waits_and_a_killed_holder_frees_its_cores(policy):
    def start(user):
        command = [sys.executable, "-c", HOLDER, policy.folder, str(user)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    with start(61001) as first:
        assert first.stdout.readline() == "(0, 1)\n"
        with start(61002) as second:
            try:
                until(Cores(policy).tickets)
            finally:
                first.send_signal(signal.SIGKILL)
            assert second.communicate(timeout=120)[0] == "(0, 1)\n"


def test_the_ticket_of_a_dead_waiter_holds_nobody_up(policy):
    with held(policy, 1):
        ticket = Path(policy.folder, "wait-0")
    ticket.touch()
    os.utime(ticket, (0, time.time() - cores.VOID_SECONDS + 0.2))
    with held(policy, 4) as got:
        assert len(got) == 4


def test_an_endless_call_loses_its_turn_only_when_somebody_waits(policy):
    with held(replace(policy, turn_seconds=0.01), 4):
        time.sleep(0.1)
        with held(replace(policy, queue=False), 1) as got:
            assert got == ()
        with held(policy, 4) as got:
            assert len(got) == 4


def test_a_planted_link_is_not_followed(policy, tmp_path):
    Path(policy.folder).mkdir()
    Path(policy.folder, "cpu-0").symlink_to(tmp_path / "victim")
    with pytest.raises(hl.ClusterError, match="cannot queue for cores"), held(policy, 1):
        pass
    assert not (tmp_path / "victim").exists()


def test_settings_are_read_with_their_units(server):
    server('version = 1\nRanks = 8\nmemory = "1.5GiB"\nqueue = true\nidle_minutes = inf')
    policy = read_policy()
    assert (policy.ranks, policy.memory, policy.queue, policy.idle_minutes) == (8, 3 << 29, True, 1e6)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("ranks = 0", "ranks must be a whole number from 1, not 0"),
        ("ranks = true", "ranks must be"),
        ("memory = 2", "memory must be a size from 512 MiB"),
        ('memory = "lots"', "cannot read the size"),
        ('queue = "no"', "true or false"),
        ("idle_minutes = nan", "a positive number"),
        ("version = 2", "this hoplab reads 1"),
        ("[limits]\nranks = 2", "no setting 'limits'"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(server, line, complaint):
    server(line)
    with pytest.raises(hl.UsageError, match=rf"server\.toml: .*{complaint}"):
        read_policy()
