import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium as gym
import pytest

from afterwit import InputError
from afterwit.tools.jobs import Job, choose_cores, run_jobs

ORPHANED = """
import os, pathlib, signal, sys, time
from afterwit.tools import jobs

def orphan():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("saved"))
    os.kill(os.getppid(), signal.SIGKILL)
    for _ in range(600):
        time.sleep(0.1)

list(jobs.run_jobs([jobs.Job(orphan, pathlib.Path("log"))], jobs.choose_cores(1)))
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux pins processes")
def test_jobs_get_cores_of_their_own():
    before = os.sched_getaffinity(0)
    cores = choose_cores(min(2, len(before)))
    waiting = [Job(lambda: os.sched_getaffinity(0), Path(str(core))) for core in cores]
    assert {job.log.name: own for job, own in run_jobs(waiting, cores)} == {
        str(c): {c} for c in cores
    }
    assert os.sched_getaffinity(0) == before


def test_ctrl_c_lets_running_jobs_save_and_starts_no_more():
    def interrupt():
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), sys.exit("saved")))
        os.kill(os.getppid(), signal.SIGINT)
        for _ in range(600):
            time.sleep(0.1)

    with pytest.raises(KeyboardInterrupt, match="carries on"):
        list(run_jobs([Job(interrupt, Path(name)) for name in "ab"], choose_cores(1)))
    assert Path("a").read_text() == "saved\n"
    assert not Path("b").exists()


def test_a_job_saves_and_ends_when_its_parent_is_killed():
    assert subprocess.run([sys.executable, "-c", ORPHANED]).returncode == -signal.SIGKILL
    deadline = time.monotonic() + 30
    while not Path("log").read_text() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert Path("log").read_text().startswith("saved")


def test_a_job_knows_the_scripts_envs_and_its_words_and_faults_come_back(monkeypatch, capsys):
    shorter = gym.envs.registration.EnvSpec("CartPole-v1", "a:B", max_episode_steps=7)
    monkeypatch.setitem(gym.registry, "CartPole-v1", shorter)

    def work():
        print("plain\x1b")
        warnings.warn("Mind\nthis.", stacklevel=1)
        raise InputError(gym.spec("CartPole-v1").max_episode_steps)

    waiting = [Job(work), Job(lambda: os._exit(3))]
    with pytest.warns(UserWarning, match="Mind this"):
        refusal, crash = (outcome for _, outcome in run_jobs(waiting, choose_cores(1)))
    assert (type(refusal), str(refusal), capsys.readouterr().err) == (
        InputError,
        "7",
        "plain\\x1b\n",
    )
    assert "code 3" in str(crash)
