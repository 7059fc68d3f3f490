"""A real SLURM of two nodes. Each node is a network namespace, joined to the other and to nothing else."""

import os
import secrets
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.waiting import wait_for

ADDRESSES = {"n1": "10.213.0.1", "n2": "10.213.0.2"}
CONFIG = """
ClusterName=test
SlurmctldHost={host}(10.213.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2000
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n1 NodeHostname={host} NodeAddr=10.213.0.1 Port=6818 CPUs=4 RealMemory=16000
NodeName=n2 NodeHostname={host} NodeAddr=10.213.0.2 Port=6819 CPUs=4 RealMemory=16000
PartitionName=main Nodes=n1,n2 Default=YES
PartitionName=spare Nodes=n1,n2 PreemptMode=CANCEL GraceTime=120
PartitionName=urgent Nodes=n1,n2 PriorityTier=2 PreemptMode=OFF
"""


class Slurm:
    def __init__(self, folder, spaces):
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._spaces = spaces

    def on(self, node="n1"):
        """What goes before a command, to run it on a node."""
        return ["nsenter", f"--net=/proc/{self._spaces[node].pid}/ns/net"]

    def __call__(self, *command, node="n1", check=True):
        environment = os.environ | self.variables
        done = subprocess.run([*self.on(node), *command], env=environment, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip()

    def field(self, job, name):
        """A job's state reads SIGNALING for a moment while it is sent a signal."""
        command = ("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}")
        return wait_for(lambda: (value := self(*command)) != "SIGNALING" and value)

    def wait_for_end(self, job, going=("PENDING", "RUNNING", "COMPLETING")):
        return wait_for(lambda: (state := self.field(job, "State")) not in going and state)

    def release(self, job):
        """SLURM holds a requeued job back for two minutes."""
        assert self.wait_for_end(job, going=("RUNNING", "COMPLETING")) == "PENDING"
        time.sleep(2)  # A node refuses a job that it ended within the same second.
        self("scontrol", "update", f"JobId={job}", "StartTime=now")


@contextmanager
def two_nodes():
    if missing := [name for name in ("slurmctld", "slurmd", "sbatch", "munged", "ip") if not shutil.which(name)]:
        pytest.skip(f"SLURM is not installed: there is no {missing[0]}. See .ci/run for the packages.")
    if os.geteuid() or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("The test SLURM's nodes are network namespaces, which only root can make.")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp")))

        def daemon(*command):
            environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
            output = stack.enter_context((folder / "daemons.log").open("a"))
            process = stack.enter_context(subprocess.Popen(command, env=environment, stdout=output, stderr=output))
            stack.callback(process.kill)
            return process

        spaces = {node: daemon("unshare", "--net", "sleep", "infinity") for node in ADDRESSES}
        wait_for(lambda: all(Path(f"/proc/{space.pid}/comm").read_text() == "sleep\n" for space in spaces.values()))
        slurm = Slurm(folder, spaces)
        slurm("ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", str(spaces["n2"].pid))
        for node, address in ADDRESSES.items():
            for command in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                slurm("ip", *command.split(), node=node)

        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=os.uname().nodename.partition(".")[0]))
        (folder / "munge.key").touch(mode=0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
        daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, 20)
        daemon(*slurm.on(), "slurmctld", "-D")
        for node in ADDRESSES:
            daemon(*slurm.on(node), "slurmd", "-D", "-N", node)
        wait_for(
            lambda: slurm("sinfo", "--noheader", "--partition=main", "--format=%D %T", check=False) == "2 idle", 60
        )
        try:
            yield slurm
        finally:
            slurm("scancel", "--user=root", check=False)
            wait_for(lambda: not slurm("squeue", "--noheader"), 60)
