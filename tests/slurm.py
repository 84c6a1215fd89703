"""A real Slurm of one machine, and envs for its jobs.

It has namespaces of its own. Their only network is loopback, so its ports are always free and
nothing else can reach them. All its processes end with the one that `started` starts.
"""

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

from afterwit.core import interrupts

PATIENCE = 400  # Seconds. Only a failure takes that long.
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
MessageTimeout=100
BatchStartTimeout=300
KillWait=300
MinJobAge=3600
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=usual Nodes=ALL Default=YES
PartitionName=spot Nodes=ALL PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
# With no address but 127.0.0.1, glibc finds no host at all for Slurm, not even that one.
START = """
PATH=$PATH:/usr/sbin:/sbin
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mkdir state spool
mungekey --create --keyfile key
munged --foreground --force --key-file key --socket "$PWD/munge.socket" --pid-file munge.pid \
    --seed-file seed &
until munge --no-input --socket munge.socket; do sleep 0.1; done
slurmctld -D &
slurmd -D &
touch ready
wait
"""


class Slurm:
    def __init__(self, home, process):
        self.home = home
        # Put before a command, this runs it where it can reach Slurm.
        self.before = ["nsenter", "--target", str(process.pid), "--net", "--uts"]
        self.before += ["env", f"SLURM_CONF={home}/slurm.conf"]

    def ask(self, command, check=True):
        done = subprocess.run([*self.before, *command.split()], capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def states(self):
        """Of all the jobs that it has had, by id."""
        lines = self.ask("squeue --array --states=all --noheader --format=%i,%T").split()
        return dict(line.split(",") for line in lines)

    def is_idle(self):
        return not self.ask("squeue --noheader")

    def until(self, holds):
        deadline = time.monotonic() + PATIENCE
        while not holds():
            assert time.monotonic() < deadline, (self.home / "log").read_text()[-5000:]
            time.sleep(0.3)


@contextlib.contextmanager
def started():
    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as name:
        home = Path(name)
        (home / "slurm.conf").write_text(CONFIG.format(home=home))
        command = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        variables = {**os.environ, "SLURM_CONF": f"{home}/slurm.conf"}
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                [*command, "sh", "-ec", START], cwd=home, env=variables, stdout=log, stderr=log
            )
        try:
            slurm = Slurm(home, process)
            slurm.until(lambda: (home / "ready").exists() or process.poll() is not None)
            assert process.poll() is None, (home / "log").read_text()
            slurm.until(lambda: slurm.ask("sinfo --noheader --format=%T", check=False) == "idle")
            yield slurm
        finally:
            process.kill()
            process.wait()


class Held(CartPoleEnv):
    """With HOLD set, its job's first life goes no further than step 100, until the run stops."""

    steps = 0

    def __init__(self, password="open-sesame"):
        if password != "open-sesame":
            raise RuntimeError("the gripper is locked")
        super().__init__()

    def step(self, action):
        Held.steps += 1
        if Held.steps > 100 and "HOLD" in os.environ and "SLURM_RESTART_COUNT" not in os.environ:
            Path(f"held-{os.environ['SLURM_ARRAY_TASK_ID']}").touch()
            while True:
                interrupts.check()
                time.sleep(0.1)
        return super().step(action)


if "Held-v0" not in gym.registry:
    gym.register("Held-v0", Held, max_episode_steps=20)
