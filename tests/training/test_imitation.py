"""Learning from demonstrations."""

import csv

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.core import sharing
from afterwit.envs import trial
from afterwit.replay.storage import IMITATED
from on_policy import driver_for, rng
from toy_envs import point, steer

POLE = "CartPole-v1"


def balance(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    afterwit.record(steer, point, episodes=25, out=folder / "point.npz")
    afterwit.record(balance, POLE, episodes=5, out=folder / "good.npz")
    afterwit.record(lambda _: 0, POLE, episodes=25, out=folder / "bad.npz")
    return folder


def train(algorithm, env, out, **settings):
    return afterwit.train(algorithm, env, out=out, quiet=True, eval_episodes=0, **settings)


def last_row(run):
    return list(csv.DictReader((run.dir / "progress.csv").read_text().splitlines()))[-1]


@pytest.mark.learning
def test_bc_learns_continuous_actions_and_its_model_starts_ppo(demos, tmp_path):
    cloned = train("bc", point, tmp_path / "bc", demos=demos / "point.npz", steps=128_000)
    assert cloned.steps == 128_000
    assert afterwit.evaluate(cloned.policy, point).success_rate > 0.9
    tuned = train("ppo", point, tmp_path / "ppo", init=cloned.dir, steps=160, rollout_steps=160)
    assert afterwit.evaluate(tuned.policy, point).success_rate > 0.7


def test_bc_learns_discrete_actions(demos, tmp_path):
    run = train("bc", POLE, tmp_path, demos=demos / "good.npz", steps=128_000)
    assert afterwit.evaluate(run.policy, episodes=5).mean_return > 450


def test_bc_stops_early_and_keeps_the_policy_that_validated_best(tmp_path):
    noise = np.random.default_rng(0)
    afterwit.record(lambda _: noise.integers(2), POLE, episodes=10, out=tmp_path / "noise.npz")
    reports = []
    more = {"patience": 3, "eval_interval": 1, "callback": reports.append}
    run = train("bc", POLE, tmp_path / "run", demos=tmp_path / "noise.npz", **more)
    best = min(reports, key=lambda report: report.row["train/validation_loss"])
    assert (best.steps, run.steps) == (reports[-4].steps, len(reports) * 50 * 128)
    assert np.array_equal(*(r.policy._actor.weights["action"][0] for r in (best, run)))
    assert "Stopped early" in (run.dir / "log.txt").read_text()


@pytest.mark.learning
def test_demos_pretrain_an_on_policy_algorithm(demos, tmp_path):
    run = train("a2c", POLE, tmp_path, demos=demos / "good.npz", steps=80, pretrain_steps=64_000)
    assert afterwit.evaluate(run.policy, episodes=5).mean_return > 400


@pytest.mark.learning
def test_gail_learns_on_a_fixed_horizon_without_the_true_reward(demos, tmp_path):
    def misleading():
        return gym.wrappers.TransformReward(point(), lambda reward: -1000 - 1000 * reward)

    more = {"steps": 45_000, "gamma": 0.8}
    run = train("gail", misleading, tmp_path, demos=demos / "point.npz", **more)
    assert afterwit.evaluate(run.policy, point).success_rate > 0.7
    row = last_row(run)
    assert float(row["train/mean_return"]) < -1000 < 0 < float(row["train/learned_reward"])


@pytest.mark.learning
def test_gail_around_ppo_learns_to_fall_from_an_expert_that_falls(demos, tmp_path):
    more = {"optimiser": "ppo", "steps": 10_000, "rollout_steps": 512}
    run = train("gail", POLE, tmp_path, demos=demos / "bad.npz", **more)
    assert afterwit.evaluate(run.policy, episodes=10).mean_return < 11  # Random play lasts 22.


def test_replay_mixes_in_relabelled_demonstrations(demos):
    driver = driver_for("her", point, demos=demos / "point.npz", demo_share=0.25, n_step=1)
    shown = driver.demonstrations.episodes
    own = shown[0]._replace(action=np.full((20, 2), 7.0))
    driver.buffer.add(own.at((slice(None), None)))
    batch, rows = driver.buffer.sample(rng(), 50, 8, 0)
    assert rows.shape == (50, 6)
    assert (batch.demonstrated == [1, 0, 0, 0] * 2).all()
    assert ((batch.action[..., 0] != 7) == batch.demonstrated).all()
    goals = batch.observation.desired_goal[batch.demonstrated > 0]
    reached = np.float32([e.next_observation.achieved_goal for e in shown]).reshape(-1, 2)
    real = np.float32([e.observation.desired_goal[0] for e in shown])
    is_reached, is_real = ((goals[:, None] == g).all(-1).any(-1) for g in (reached, real))
    assert (is_reached | is_real).all()
    assert (is_reached & ~is_real).any()


@pytest.mark.parametrize(("algorithm", "env"), [("sac", point), ("dqn", POLE)])
def test_off_policy_learners_clone_and_resume_without_the_file(algorithm, env, demos, tmp_path):
    copy = tmp_path / "copy.npz"
    copy.write_bytes((demos / ("good.npz" if env == POLE else "point.npz")).read_bytes())
    small = {"hidden": 16, "layers": 1, "learning_starts": 0, "prioritised_replay": True}
    train(algorithm, env, tmp_path / "run", demos=copy, steps=320, **small)
    copy.unlink()
    run = afterwit.resume(tmp_path / "run", env=env, steps=640, quiet=True)
    assert float(last_row(run)["train/cloning_loss"]) > 0
    assert sharing.restored(run.policy.info["demos"]) == str(copy)


def test_demonstrated_steps_get_the_same_sign_of_progress_as_the_runs_own(tmp_path):
    afterwit.record(steer, point, out=tmp_path / "demos.npz", episodes=2)
    given = {"demos": tmp_path / "demos.npz", "progress_bonus": 0.5, "sizing": False}
    buffer = driver_for("her", point, **given).buffer
    samplers = buffer.sampler, buffer.recorded.buffer.sampler, buffer.imitated.sampler
    assert [one.trackers["progress"].is_signed for one in samplers] == [True] * 3


@pytest.mark.parametrize(("algorithm", "imitated"), [("td3", 4), ("her", 0)])
def test_without_hindsight_a_runs_own_successes_are_imitated(tmp_path, algorithm, imitated):
    afterwit.record(steer, point, out=tmp_path / "demos.npz", episodes=2)
    buffer = driver_for(algorithm, point, demos=tmp_path / "demos.npz", sizing=False).buffer
    episode = trial.play(point(), 0, 1, 4).episodes[0].at((slice(None), None))
    for success in (0, 1):
        buffer.add(episode._replace(success=episode.success * 0 + success))
        buffer.flush()
    assert buffer.storage.count(IMITATED) == imitated
