"""A one-node Slurm of its own, on loopback. It has no cgroup or affinity plugin, so it enforces nothing."""

import contextlib
import getpass
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from kernelfarm.transport.address import is_loopback
from tests.support.deployment import free_port
from tests.support.processes import wait_until

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=2000
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 Sockets=1 CoresPerSocket={cores} RealMemory=8000 Gres=gpu:2
PartitionName=main Nodes=node Default=YES State=UP
"""


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if not re.match("SLURM|SBATCH", name)}
        self.environment["SLURM_CONF"] = str(folder / "slurm.conf")
        self.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.daemons = []

    def start(self):
        folder, ports = self.folder, {"controller_port": free_port(), "node_port": free_port()}
        for name in ("state", "spool"):
            (folder / name).mkdir()
        for name in ("gpu0", "gpu1"):  # Slurm only checks that they exist
            (folder / name).symlink_to("/dev/null")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        text = CONFIGURATION.format(folder=folder, user=getpass.getuser(), cores=os.cpu_count(), **ports)
        (folder / "slurm.conf").write_text(text)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        self._start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        self._start("slurmctld", "-D")
        wait_until(lambda: self._listens(ports["controller_port"]))
        self._start("slurmd", "-D", "-N", "node")
        wait_until(lambda: self._listens(ports["node_port"]))
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%T").strip() == "idle")

    def _start(self, *command):
        # Slurm binds to whatever the host's name resolves to.
        own_name = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "-"]
        with (self.folder / "daemons.log").open("a") as log:
            command = [*own_name * (not _own_name_is_loopback()), *command]
            self.daemons.append(psutil.Popen(command, env=self.environment, stdout=log, stderr=log, cwd=self.folder))

    def _listens(self, port):
        assert self.daemons[-1].poll() is None, (self.folder / "daemons.log").read_text()
        addresses = [each.laddr for each in self.daemons[-1].net_connections() if each.status == psutil.CONN_LISTEN]
        assert all(is_loopback(each.ip) for each in addresses)
        return port in [each.port for each in addresses]

    def run(self, *command, env=None):
        environment = self.environment | (env or {})
        done = subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr + (self.folder / "daemons.log").read_text()
        return done.stdout

    def submit(self, *arguments, env=None):
        return self.run("sbatch", "--parsable", "--cpus-per-task=1", *arguments, env=env).strip()

    def record(self, job):
        shown = self.run("scontrol", "--details", "show", "job", job)
        return dict(re.findall(r"(\w+)=(\S*)", shown))

    def log(self, job):
        return "".join(path.read_text() for path in self.folder.glob(f"*-{job}.log"))

    def wait_for_log(self, job, text):
        wait_until(lambda: text in self.log(job) or "kfarm: " in self.log(job), 90)
        assert text in self.log(job)

    def wait_for_end(self, job):
        wait_until(lambda: job not in self._unfinished())
        record = self.record(job)
        return record["JobState"], record["ExitCode"]

    def cancel_all(self):
        if jobs := self._unfinished():
            self.run("scancel", *jobs)
        wait_until(lambda: not self._unfinished())

    def _unfinished(self):
        return self.run("squeue", "--noheader", "--format=%A").split()


def _own_name_is_loopback():
    with contextlib.suppress(OSError):
        return is_loopback(socket.gethostbyname(socket.gethostname()))
    return False


@contextlib.contextmanager
def one_node_slurm():
    # Not under pytest's folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        slurm = Slurm(Path(folder))
        try:
            slurm.start()
            yield slurm
            slurm.cancel_all()
        finally:
            for daemon in reversed(slurm.daemons):
                daemon.kill()
                daemon.wait()
