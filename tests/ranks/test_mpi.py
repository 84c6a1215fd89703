"""Real ranks. Each costs seconds to start, so a test checks several things about one run."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import afterwit
import faults
from runs import logged, weights
from toy_envs import QUICK

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
A2C = "a2c faults:Doomed-v0 --hidden 4 --layers 1 --num-envs 4 --rollout-length 7 --eval-episodes 3"

pytestmark = [
    pytest.mark.skipif(
        not (os.environ.get("CI") or (MPIEXEC and importlib.util.find_spec("mpi4py"))),
        reason="needs the mpi extra",
    ),
    pytest.mark.processes,
]


def doomed(folder, doom, *arguments, **options):
    code, said = faults.finish(*arguments, DOOM=doom, DOOM_TIME=str(folder / "time"), **options)
    assert time.time() - float((folder / "time").read_text()) < 10
    return code, said


def test_an_update_on_two_ranks_is_the_update_on_the_joined_batch():
    command = [MPIEXEC, "-n", "2", sys.executable, Path(__file__).with_name("joined.py")]
    path = os.pathsep.join([str(faults.TESTS), *sys.path])
    variables = {**os.environ, "PYTHONPATH": path}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=900)
    assert (done.returncode, done.stdout.count("equal: ")) == (0, 14), done.stderr


def test_a_dead_rank_ends_the_run_and_resuming_under_mpiexec_is_exact(tmp_path):
    command = f"train {faults.HER} {faults.OFTEN} --steps 400 --ranks 2".split()
    command[1:3] = "dqn", "faults:DoomedChoices-v0"  # Which compiles sooner than her.
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    assert faults.finish(*command, "--out", whole)[0] == 0
    code, said = doomed(tmp_path, "die 1", *command, "--out", cut)
    assert (code, "A rank died" in said) == (1, True)
    assert 0 < afterwit.load(cut).info["steps"] < 400
    code, said = faults.finish("resume", cut, before=[MPIEXEC, "-n", "2"])
    assert (code, said.count("Trained for 400 steps")) == (0, 1)
    assert (weights(cut), logged(cut)) == (weights(whole), logged(whole))


def test_three_ranks_share_four_envs_and_rank_0_reports_for_all(tmp_path):
    seen = tmp_path / "seen"

    def callback(report):
        report.envs.set_attr("_max_episode_steps", [21, 22, 23, 24])
        seen.write_text(f"{report.steps} {report.envs.get_attr('_max_episode_steps')}")

    run = afterwit.train(
        "a2c",
        "faults:Doomed-v0",
        ranks=3,
        out=tmp_path,
        callback=callback,
        **{"hidden": 4, "layers": 1, "num_envs": 4, "steps": 160, "eval_episodes": 4},
    )
    (row,), episodes, _ = logged(tmp_path)
    assert (run.steps, row["test/episode"], len(episodes)) == (160, "4", 8)
    assert seen.read_text() == "160 (21, 22, 23, 24)"
    assert afterwit.evaluate(run.policy, episodes=1) == afterwit.evaluate(tmp_path, episodes=1)


def test_an_error_on_one_of_four_ranks_ends_them_all_and_is_shown(tmp_path):
    command = ["train", *A2C.split(), "--rollout-length", 100_000, "--steps", "1e6"]
    command += ["--out", tmp_path]
    code, said = doomed(tmp_path, "raise 3", *command, before=[MPIEXEC, "-n", "4"])
    assert code != 0
    assert "Rank 3 failed (RuntimeError: the gripper fell off)" in said
    assert "afterwit resume" in said
    assert json.loads((tmp_path / "params.json").read_text())["ranks"] == 4


def test_bad_input_on_ranks_comes_back_as_it_would_from_one_process(tmp_path):
    with pytest.raises(afterwit.InputError, match=r"^num_envs is shared out over 2 ranks"):
        afterwit.train("a2c", "CartPole-v1", ranks=2, num_envs=1, out=tmp_path)


def test_ranks_that_never_started_are_not_said_to_be_resumable(tmp_path, monkeypatch):
    refuses = shutil.which("false")
    monkeypatch.setattr(shutil, "which", lambda *_, **__: refuses)
    with pytest.raises(afterwit.Error, match=r"could not start 2 ranks .*nothing was trained\.$"):
        afterwit.train("a2c", "CartPole-v1", ranks=2, out=tmp_path)


def test_a_launcher_of_another_mpi_is_refused(tmp_path):
    code, said = faults.finish(
        "train", *A2C.split(), "--ranks", 2, "--out", tmp_path, OMPI_COMM_WORLD_SIZE="2"
    )
    assert (code, "started 2 processes, but MPI sees 1" in said) == (2, True)


def test_a_script_under_a_launcher_trains_alone_and_imports_no_mpi(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with pytest.warns(UserWarning, match="trains alone; to join them, set ranks to 4"):
        afterwit.train("her", "toy_envs:Point-v0", out=tmp_path, steps=40, **QUICK)
    assert afterwit.resume(tmp_path, steps=80).steps == 80
    assert "mpi4py.MPI" not in sys.modules


@pytest.fixture
def two_hosts(tmp_path):
    """Network namespaces on one wire. Returns a stand-in for ssh, and their addresses."""
    hosts = {f"10.213.0.{number}": f"afterwit-{os.getpid()}-{number}" for number in (1, 2)}
    first, second = hosts.values()
    steps = [f"netns add {name}" for name in hosts.values()]
    steps.append(f"link add wire netns {first} type veth peer name wire netns {second}")
    for address, name in hosts.items():
        steps += [f"-n {name} addr add {address}/24 dev wire"]
        steps += [f"-n {name} link set {link} up" for link in ("wire", "lo")]
    try:
        try:
            for step in steps:
                subprocess.run(["ip", *step.split()], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs root and ip: {error}")
        (ssh := tmp_path / "ssh").write_text(
            f'#!/bin/sh\nwhile [ "${{1#-}}" != "$1" ]; do shift; done\nhost=$1; shift\n'
            f'exec ip netns exec afterwit-{os.getpid()}-"${{host##*.}}" sh -c "$*"\n'
        )
        ssh.chmod(0o700)
        yield ssh, hosts
    finally:
        for name in hosts.values() if shutil.which("ip") else ():
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_a_run_spans_two_hosts_with_workers(two_hosts, tmp_path):
    ssh, hosts = two_hosts
    (_, first), (_, second) = hosts.items()
    launcher = ["ip", "netns", "exec", first, MPIEXEC, "-launcher", "ssh", "-launcher-exec", ssh]
    launcher += ["-hosts", ",".join(hosts), "-iface", "wire", "-n", "2"]
    command = ["train", *A2C.split(), "--steps", 560, "--workers", 2, "--out", tmp_path / "run"]
    code, said = faults.finish(*command, before=launcher, UCX_TLS="tcp,self", FI_PROVIDER="tcp")
    assert code == 0, said
    assert len(logged(tmp_path / "run")[1]) == 28
    wire = subprocess.run(
        ["ip", "-n", second, "-s", "-j", "link", "show", "wire"], capture_output=True
    )
    assert json.loads(wire.stdout)[0]["stats64"]["tx"]["packets"] > 200
