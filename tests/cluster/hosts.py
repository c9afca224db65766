"""Hosts made of namespaces and veth pairs, with their own sshd and Slurm. Nothing in them can reach outside.

    head 10.77.0.1 ── near 10.77.0.2 ── gate 10.77.0.3
    head 10.77.1.1 ── gate 10.77.1.3 ── inner 10.77.1.4

The Lab's owner is on head. Near has no route to the inner network, so it reaches inner only through gate.
"""

import ctypes
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

HEAD, OUTER, INNER = "10.77.0.1", "10.77.0.0/24", "10.77.1.0/24"
WIRING = {"near": ["10.77.0.2"], "gate": ["10.77.0.3", "10.77.1.3"], "inner": ["10.77.1.4"]}
CLONE_NEWNET = 0x40000000
SECONDS = 60

SLURM = """
ClusterName=hoplab
SlurmctldHost=near(10.77.0.2)
SlurmUser=root
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
SelectType=select/cons_tres
ReturnToService=2
KillWait=1
NodeName=near NodeAddr=10.77.0.2 CPUs=4
PartitionName=main Nodes=near Default=YES State=UP
"""


def lack(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def tool(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or lack(name)


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=SECONDS)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def until(condition, what):
    deadline = time.monotonic() + SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


@contextmanager
def own_network():
    """Moves this thread, and so all threads and processes that it starts, into an empty network."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as home:
        if libc.unshare(CLONE_NEWNET):
            lack("the privilege to make network namespaces (root)")
        try:
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


class Hosts(ExitStack):
    def build(self):
        self._ip, self._pids = tool("ip"), {}
        self.enter_context(own_network())
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hosts-")))
        self.folder.chmod(0o755)  # munged insists.
        names = "".join(f"{addresses[0]} {name}\n" for name, addresses in WIRING.items())
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        self.ip("link set lo up")
        for net in "01":
            self.ip(f"link add name net{net} type bridge")
            self.ip(f"address add 10.77.{net}.1/24 dev net{net}")
            self.ip(f"link set net{net} up")
        for name, addresses in WIRING.items():
            self._boot(name, addresses)
        self.ip(f"route add {HEAD}/32 via 10.77.1.1", "inner")
        return self

    def _boot(self, name, addresses):
        """All that runs on a host ends with its first process, and that with this one.

        MPIs name their files after the host and process ids, which every run has alike. So each host has
        its own /dev/shm, and its own /run to serve as TMPDIR.
        """
        mounts = 'mount -t tmpfs run /run && mount -t tmpfs shm /dev/shm && mount --bind "$1" /etc/hosts'
        script = f'hostname "$0" && {mounts} && echo up && cat; :'
        spaces = ["--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        command = [tool("unshare"), *spaces, "sh", "-c", script, name, self.folder / "hosts"]
        holder = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self.callback(holder.kill)
        if holder.stdout.readline() != b"up\n":
            lack("the privilege to make mount and process namespaces")
        self._pids[name] = holder.pid
        self.ip("link set lo up", name)
        for address in addresses:
            net = address.split(".")[2]
            self.ip(f"link add name {name}{net} type veth peer name eth{net} netns {holder.pid}")
            self.ip(f"link set {name}{net} master net{net} up")
            self.ip(f"address add {address}/24 dev eth{net}", name)
            self.ip(f"link set eth{net} up", name)

    def on(self, name):
        """The words that make a command run on a host."""
        processes = f"--pid=/proc/{self._pids[name]}/ns/pid_for_children"
        return [tool("nsenter"), f"--target={self._pids[name]}", "--net", "--uts", "--mount", processes]

    def ip(self, words, host=None):
        run(*(self.on(host) if host else []), self._ip, *words.split())

    def serve(self, name, *command):
        with (self.folder / "daemons.log").open("a") as log:
            daemon = subprocess.Popen(
                [*self.on(name), *command], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.callback(daemon.wait)
        self.callback(daemon.kill)

    def start_sshd(self):
        """On gate and inner. Returns the options with which ssh logs in there."""
        folder, config = self.folder, self.folder / "ssh_config"
        tool("ssh")
        for key in ("host", "user"):
            run(tool("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        (folder / "known").write_text(f"* {(folder / 'host.pub').read_text()}")
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\nStrictModes no\n"
            f"PasswordAuthentication no\nPermitUserRC no\nSetEnv HOME={Path.home()}\n"
        )
        config.write_text(
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known\n"
            + "".join(f"Host {name}\nHostName {addresses[0]}\n" for name, addresses in WIRING.items())
        )
        for name in ("gate", "inner"):
            run(*self.on(name), "mkdir", "/run/sshd")
            self.serve(name, tool("sshd"), "-D", "-e", "-f", folder / "sshd_config")
            until(lambda name=name: answers(WIRING[name][0], 22), f"sshd on {name}")
        return ["-F", str(config)]

    def start_slurm(self):
        """On near. Returns the file that SLURM_CONF must name."""
        folder, config = self.folder, self.folder / "slurm.conf"
        config.write_text(SLURM.format(folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.serve("near", tool("munged"), "--foreground", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists, "munged")
        for daemon in ("slurmctld", "slurmd"):
            self.serve("near", tool(daemon), "-D", "-f", config)
        until(lambda: answers(WIRING["near"][0], 6817), "slurmctld")
        return config


def answers(address, port):
    with socket.socket() as caller:
        caller.settimeout(1)
        return caller.connect_ex((address, port)) == 0
