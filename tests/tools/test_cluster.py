"""Against a real Slurm. Jobs cost seconds to start, so a test checks several things about them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import afterwit
import faults
import slurm as real
from afterwit.cli.main import main
from extras import require
from runs import logged, weights

SMALL = {"hidden": 4, "layers": 1, "num_envs": 4, "rollout_length": 5, "eval_episodes": 1}
A2C = ["a2c", "slurm:Held-v0", *(f"--{name}={value}" for name, value in SMALL.items())]
SWEEP = f"""
import afterwit, logging, sys
logging.basicConfig(filename="own.log", filemode="w")
found = afterwit.sweep(
    "a2c", "slurm:Held-v0", {{"gamma": {{"low": 0.5, "high": 1}}, "max_gradient_norm": [1, 2]}},
    int(sys.argv[1]), out="out", seeds=1, steps=40, cluster="slurm", **{SMALL}
)
print([trial.state.name for trial in found.study.trials], found.table.runs[0])
logging.warning("still open")
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    require("submitit")
    if not (shutil.which("slurmctld", path="/usr/sbin") and os.geteuid() == 0):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root, Slurm and MUNGE")
    # The jobs' files go to a cache of the test's own, but what is compiled is still shared.
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", f"{os.environ['XDG_CACHE_HOME']}/afterwit/jax")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with real.started() as cluster:
        yield cluster


def holding(secret):
    return [file for file in Path().rglob("*") if file.is_file() and secret in file.read_bytes()]


@pytest.mark.processes
def test_seeds_outlive_the_command_a_time_limit_and_preemption(slurm):
    command = ["train", *A2C, "--steps=200", "--eval-interval=40", "--seeds=2", "--cluster=slurm"]
    command += ["--env-kwargs", '{"password": "open-sesame"}', "--cluster-options"]
    command += ['{"slurm_partition": "spot", "mem_gb": 1, "signal_delay_s": 1800}']
    with faults.start(*command, before=slurm.before, HOLD="1") as first:
        try:
            slurm.until(lambda: len([*Path().glob("held-*")]) == 2 or first.poll() is not None)
            first.send_signal(signal.SIGTERM)
            said = first.communicate(timeout=real.PATIENCE)[0]
        finally:
            first.kill()
    assert (first.returncode, "To stop them: scancel 1\n" in said) == (130, True), said
    (out,), private = Path("runs").iterdir(), Path("cache/afterwit/cluster")
    assert {file.parents[2] for file in holding(b"open-sesame")} == {private}
    assert private.stat().st_mode & 0o077 == 0

    slurm.ask("scontrol update JobId=1_1 TimeLimit=30")  # Slurm's warning is now due.
    slurm.until(lambda: slurm.states() == {"1_0": "RUNNING", "1_1": "PENDING"})
    slurm.ask("scontrol hold 1_1")
    slurm.ask("sbatch --partition=urgent --exclusive --output=/dev/null --wrap=true")
    slurm.until(lambda: slurm.states()["1_0"] == "PENDING")
    slurm.ask("scontrol hold 1_0")
    assert all(0 < afterwit.load(run).info["steps"] < 200 for run in out.iterdir())

    with faults.start(*command, before=slurm.before) as second:
        try:
            said = ""
            while said.count("/200 steps") < 2 and (line := second.stdout.readline()):
                said += line
            time.sleep(3)  # Slurm refuses to start a job within a second or two of its last end.
            for job in ("1_0", "1_1"):
                slurm.ask(f"scontrol update JobId={job} TimeLimit=60 StartTime=now")
                slurm.ask(f"scontrol release {job}")
            second.wait(real.PATIENCE)
            said += second.stdout.read()
        finally:
            second.kill()
    assert second.returncode == 0, said
    assert "Jobs submitted: 0. Already in the queue: 2." in said
    assert re.search(rf"^1_1 +pending +{out}/seed-1 +\d\d/200 steps", said, re.M), said
    assert re.search(rf"^1_1 +done +{out}/seed-1 +200/200 steps +return", said, re.M), said
    slurm.until(slurm.is_idle)
    assert not holding(b"open-sesame")

    jobs = slurm.states().keys()
    code, said = faults.finish(*command, before=slurm.before)
    assert (code, "seed-1: 200 steps" in said, slurm.states().keys()) == (0, True, jobs), said
    for seed in (0, 1):
        options = {"steps": 200, "eval_interval": 40, "seed": seed, "quiet": True, **SMALL}
        alone, cut = afterwit.train(*A2C[:2], **options).dir, out / f"seed-{seed}"
        assert (weights(cut), logged(cut)) == (weights(alone), logged(alone))


@pytest.mark.processes
def test_a_benchmark_shows_a_jobs_error_and_starts_only_that_one_again(slurm):
    settings = "\n".join(f"{name} = {value}" for name, value in SMALL.items())
    Path("suite.toml").write_text(
        f'algorithm = "a2c"\nseeds = 1\nsteps = 40\nenvs = ["slurm:Held-v0"]\n'
        f"[settings]\n{settings}\n"
        "[variants]\nright = {}\nwrong = { env_kwargs = { password = 'open-barley' } }\n"
    )
    command = "bench", "suite.toml", "--out=out", "--trust", "--cluster=slurm"
    code, said = faults.finish(*command, before=slurm.before)
    (row,) = (line for line in said.splitlines() if line.startswith("1_1") and "failed" in line)
    assert (code, "the gripper is locked" in row) == (1, True), said
    assert len(json.loads(Path("out/scores.json").read_text())) == 1
    slurm.until(slurm.is_idle)
    assert not [file for file in holding(b"open-barley") if file.parts[0] == "out"]

    code, said = faults.finish(
        *command, '--cluster-options={"partition": "nowhere"}', before=slurm.before
    )
    assert "wrong-0 starts again. It had failed" in said
    assert (code, "Slurm did not take the jobs" in said, "right-0" in said) == (1, True, False), (
        said
    )
    assert not list(Path().rglob("*_submitted.pkl"))


@pytest.mark.processes
def test_a_sweep_from_python_has_a_job_for_each_trial_and_rerun(slurm):
    require("optuna")
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(faults.TESTS), *sys.path])}
    command = [*slurm.before, sys.executable, "-c", SWEEP, "2"]
    done = subprocess.run(
        command, env=variables, capture_output=True, text=True, timeout=real.PATIENCE
    )
    assert done.stdout == "['COMPLETE', 'COMPLETE'] 1\n", done.stderr
    assert "Trial 1 scored" in done.stderr
    assert "still open" in Path("own.log").read_text()
    assert len(slurm.states()) == 3
    gammas = {run.params["gamma"] for run in afterwit.load_results("out")}
    assert len(gammas) == 2
    assert json.loads(Path("out/best.json").read_text())["gamma"] in gammas


@pytest.mark.processes
def test_ranks_join_under_srun_and_start_inside_a_job(slurm):
    require("mpi4py")
    command = "train", *A2C, "--steps=40"
    srun = [*slurm.before, "srun", "--mpi=pmi2", "--ntasks=2"]
    code, said = faults.finish(*command, "--out=joined", before=srun)
    assert (code, said.count("Trained for 40 steps")) == (0, 1), said
    assert json.loads(Path("joined/params.json").read_text())["ranks"] == 2

    # This one task has all the job's processors, so a step for the ranks would wait for ever.
    srun = [*slurm.before, "srun", "--ntasks=1", "--cpus-per-task=2"]
    code, said = faults.finish(*command, "--out=started", "--ranks=2", before=srun)
    assert code == 0, said
    assert weights(Path("started")) == weights(Path("joined"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cluster slurm", "add --seeds 1"),
        ("--seeds 2 --cluster slrum", "did you mean 'slurm'"),
        ("--seeds 2 --cluster-options {}", "there is no cluster"),
        ('--seeds 2 --cluster slurm --cluster-options {"partiton":"a"}', "mean 'partition'"),
        ('--seeds 2 --cluster slurm --cluster-options {"setup":"ls"}', "a list of shell commands"),
        ('--seeds 2 --cluster slurm --cluster-options {"cpus_per_task":0}', "cpus_per_task must"),
        ("--seeds 2 --cluster slurm", "this machine has no sbatch"),
    ],
)
def test_bad_input_submits_and_writes_nothing(flags, message, monkeypatch, capsys):
    require("submitit")
    monkeypatch.setenv("PATH", "")
    assert main(["train", *A2C, *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_a_bad_setting_does_not_wait_in_the_queue(monkeypatch):
    require("submitit")
    monkeypatch.setattr(shutil, "which", str)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(afterwit.InputError, match="gamma must be"):
        afterwit.train_seeds(*A2C[:2], seeds=[0], cluster="slurm", gamma=2)
    suite = {"algorithm": "a2c", "steps": 9, "envs": ["CartPole-v1"], "settings": {"gama": 1}}
    with pytest.raises(afterwit.InputError, match="did you mean 'gamma'"):
        afterwit.bench(suite, cluster="slurm")
    assert not list(Path().iterdir())
