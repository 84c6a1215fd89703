import json
import os
import shutil
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from safetensors.numpy import load_file

import afterwit
from afterwit.drivers.compiled.program import Plan, Program
from extras import require
from runs import episodes, progress, weights
from toy_jax_envs import Walker

BITS = {"env_kwargs": {"bits": 4}, "quiet": True, "hidden": 32}
IN_NUMPY = afterwit.GoalTask(lambda a, d, _: -1.0 * (np.linalg.norm(a - d) > 0.2))
SMALL = {"sizing": False, "hidden": 8, "layers": 1, "batch_size": 16, "quiet": True}


def test_a_run_resumes_exactly_though_its_replay_has_wrapped(tmp_path):
    env = Walker({"blows_up_beyond": 0.6})
    options = {"steps": 2030, "buffer_size": 1100, "learning_starts": 300, "eval_interval": 400}
    options |= {"num_envs": 4, "cycle_length": 30, "updates_per_step": 0.1, "info_keys": ["x"]}
    options |= {"checkpoint_seconds": 0, "eval_episodes": 0, "n_step": 1, "prediction_weight": 0}

    def copy_once(report):
        if report.steps == 1680:
            shutil.copytree(report.dir, tmp_path / "b")

    whole = afterwit.train("her", env, out=tmp_path / "a", callback=copy_once, **options, **SMALL)
    assert afterwit.resume(tmp_path / "b", env=env, quiet=True).steps == whole.steps == 2032
    assert "Resuming from 1,200 steps" in (tmp_path / "b" / "log.txt").read_text()
    for read in (weights, progress, episodes):
        assert read(tmp_path / "b") == read(whole.dir)

    last = progress(whole.dir)[-1]
    assert whole.policy.info["driver"] == "compiled"
    assert int(last["train/dropped_episodes"]) > 0 and abs(float(last["train/x"])) < 0.7
    assert np.isfinite(episodes(whole.dir)).all()


@pytest.mark.learning
def test_ppo_learns_until_success_and_its_model_is_like_any(tmp_path):
    options = {"rollout_steps": 256, "eval_interval": 2048, "epochs": 4}
    options["schedule"] = optax.linear_schedule(3e-3, 0, 40_000)
    options |= {"until_success": 0.8, "steps": 40_000, "clip_schedule": "linear"}
    run = afterwit.train("ppo", "jax/BitFlipping-v0", out=tmp_path, **options, **BITS)
    assert run.solved and run.policy.info["driver"] == "compiled"
    # The first row's eight rollouts start at 0 to 1,792 steps.
    rate = float(progress(tmp_path)[0]["train/learning_rate"])
    assert rate == pytest.approx(3e-3 * (1 - 896 / 40_000))
    assert afterwit.evaluate(run.dir).success_rate > 0.7
    require("onnx")
    assert afterwit.export(run.dir, out=tmp_path / "policy.onnx").exists()


class Dense(Walker):
    def compute_reward(self, achieved, desired, info):
        return -jnp.linalg.norm(achieved - desired)

    def reward(self, state, action, next_state, rng, params=None):
        return -jnp.linalg.norm(next_state[:2] - 0.3)

    def observation(self, state, rng, params=None):
        return super().observation(state, rng) | {"desired_goal": jnp.full(2, 0.3)}

    def state_info(self, state, params=None):
        return {"is_success": jnp.linalg.norm(state[:2] - 0.3) < 0.2}


def test_it_learns_a_tolerance_and_takes_demos_and_the_progress_bonus(tmp_path):
    afterwit.record(lambda _: np.full(2, 0.5, "f4"), Dense(), episodes=3, out=tmp_path / "d.npz")
    options = {"steps": 1600, "eval_interval": 800, "learning_starts": 400, "eval_episodes": 0}
    options |= {"demos": tmp_path / "d.npz", "progress_bonus": 0.5, "driver": "compiled", **SMALL}
    whole = afterwit.train("her", Dense(), out=tmp_path / "a", **options)
    params = json.loads((whole.dir / "params.json").read_text())
    assert params["learned_tolerance"] == pytest.approx([0.2, 0.2], rel=0.03)
    assert float(progress(whole.dir)[-1]["train/cloning_loss"]) > 0
    state = load_file(whole.dir / "checkpoint" / "state.safetensors")
    assert 1 < state["rest/progress/top_speed"] < 0.3 * 2**0.5 / 0.19

    afterwit.train("her", Dense(), out=tmp_path / "b", callback=lambda _: True, **options)
    afterwit.resume(tmp_path / "b", env=Dense(), quiet=True)
    assert weights(tmp_path / "b") == weights(whole.dir)


def test_seeds_that_share_a_program_on_one_device_are_the_runs_that_they_would_be_alone(tmp_path):
    options = {"hindsight": "future", "steps": 3200, "eval_interval": 800, "eval_episodes": 0}
    arguments = "dqn", "jax/BitFlipping-v0"
    runs = afterwit.train_seeds(*arguments, seeds=[3, 4, 5], out=tmp_path, **options, **BITS)
    alone = afterwit.train(*arguments, seed=4, out=tmp_path / "alone", **options, **BITS)
    assert weights(runs[0].dir) != weights(runs[1].dir) == weights(alone.dir)
    assert episodes(runs[1].dir) == episodes(alone.dir)


@pytest.mark.parametrize("steps", [1, 2**13, 2**20])
def test_cycles_give_the_same_however_many_share_a_call(steps):
    def cycle(state, storage, plan, shard):
        return 2 * state + plan.cycle, storage + 1, state

    plans = [Plan(number, *[0] * 7) for number in range(6)]
    state, storage, reports = Program(cycle, steps).run(np.int32(1), np.int32(0), plans)
    assert (state, storage, reports) == (121, 6, [1, 2, 5, 12, 27, 58])


ON_TWO_DEVICES = f"""
import afterwit
options = dict(hindsight="future", steps=3200, eval_interval=1600, eval_episodes=0, **{BITS})
afterwit.train_seeds("dqn", "jax/BitFlipping-v0", seeds=[3, 4], out=".", **options)
afterwit.train("dqn", "jax/BitFlipping-v0", seed=4, out="alone", **options)
"""


def test_seeds_as_one_program_on_two_devices_are_the_runs_that_they_would_be_alone(tmp_path):
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], cwd=tmp_path, env=variables, check=True)
    other, batched, alone = (tmp_path / name for name in ("seed-3", "seed-4", "alone"))
    assert "over 2 devices" in (alone / "log.txt").read_text()
    assert episodes(other)[:400] != episodes(batched)[:400] == episodes(alone)[:400]
    losses = (float(progress(run)[0]["train/critic_loss"]) for run in (batched, alone))
    assert next(losses) == pytest.approx(next(losses), rel=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "env", "options", "reason"),
    [
        ("her", Walker(), {"prioritised_replay": True}, "prioritised_replay"),
        ("her", Walker(), {"task": IN_NUMPY}, "JAX cannot trace"),
        ("trpo", Walker(), {}, "this algorithm"),
        ("ppo", "CartPole-v1", {}, "envs not written in JAX"),
    ],
)
def test_what_it_does_not_support_is_refused(tmp_path, algorithm, env, options, reason):
    with pytest.raises(afterwit.InputError, match=f"does not support .*{reason}"):
        afterwit.train(algorithm, env, out=tmp_path / "run", driver="compiled", **options)
    assert not (tmp_path / "run").exists()


def test_by_default_the_host_takes_over_and_says_so(tmp_path):
    run = afterwit.train("ppo", Walker(), out=tmp_path, steps=16, clip_rewards=True, quiet=True)
    assert run.policy.info["driver"] == "host"
    assert "does not support clip_rewards" in (tmp_path / "log.txt").read_text()
