"""Cameras, privileged critics, the user's encoder, memory and structured goals."""

import contextlib
from pathlib import Path

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import afterwit
from afterwit.additions.cameras import shifted
from afterwit.core.spaces.parts import Part
from afterwit.envs.goals import goals_of, play_for
from afterwit.envs.make import EnvSource
from afterwit.goals.functions import Rows
from afterwit.networks.encoders import GOAL_ESTIMATE, cnn
from afterwit.networks.layers import Layers, NewLayers
from afterwit.networks.settings import NetworkSettings
from extras import require
from point_forms import Pictured
from replays import step_rows
from toy_envs import QUICK, Point, point
from untrained import parts_of


def limited(kind):
    return lambda: gym.wrappers.TimeLimit(kind(), 20)


class WithState(Pictured):
    def __init__(self):
        super().__init__()
        self.observation_space["state"] = self.observation_space["achieved_goal"]

    def observe(self):
        return super().observe() | {"state": self.position}


class GoalPictures(Pictured):
    def __init__(self):
        super().__init__()
        image = self.observation_space["observation"]
        self.observation_space = spaces.Dict(dict.fromkeys(self.observation_space, image))

    def compute_reward(self, achieved, desired, info):
        return (achieved[..., 0] & desired[..., 0]).any(axis=(-2, -1)) - 1.0

    def observe(self):
        seen, position, self.position = super().observe()["observation"], self.position, self.goal
        goal, self.position = super().observe()["observation"], position
        return {"observation": seen, "achieved_goal": seen, "desired_goal": goal}


class FirstStepGoal(Point):
    def step(self, action):
        seen, *rest = super().step(action)
        return seen | {"desired_goal": np.zeros(2)}, *rest


class Structured(Point):
    def __init__(self):
        super().__init__()
        goal = spaces.Dict(
            y=spaces.Box(-1, 1, (1,), "f8"),
            x=spaces.Tuple([spaces.Box(-1, 1, (), "f8"), spaces.Discrete(2)]),
        )
        self.observation_space["achieved_goal"] = self.observation_space["desired_goal"] = goal

    def compute_reward(self, achieved, desired, info):
        assert achieved["x"][1].dtype.kind == "i"
        flat = (np.stack([goal["x"][0], goal["y"][..., 0]], -1) for goal in (achieved, desired))
        return super().compute_reward(*flat, info)

    def observe(self):
        goals = {"achieved_goal": self.position, "desired_goal": self.goal}
        return super().observe() | {
            k: {"x": (np.array(v[0]), 1), "y": v[1:]} for k, v in goals.items()
        }


class Named(afterwit.Encoder):
    weight: jax.Array
    shapes: tuple = eqx.field(static=True)

    def __init__(self, shapes, key):
        self.weight, self.shapes = np.ones(3, "f4"), tuple(shapes.items())
        BUILT.append(shapes)

    def __call__(self, parts):
        assert {name: part.shape for name, part in parts.items()} == dict(self.shapes)
        rows = (parts["observation"] * self.weight).sum(axis=(1, 2))[::6] / 6
        return jnp.concatenate([rows, parts["desired_goal"]])


BUILT = []
PRIVILEGED = ["state", "achieved_goal"]


def filled(algorithm, env, steps=40, **settings):
    """A driver, with two envs' random steps in its replay."""
    with contextlib.ExitStack() as stack:
        parts, rng = parts_of(stack, algorithm, env, **QUICK | settings), np.random.default_rng(0)
        played, _ = parts.collector.collect(lambda *_: rng.uniform(-1, 1, (2, 2)), steps)
        parts.driver.observe(played)
        return parts.driver, played, parts


def exported_action(policy, path, observation):
    require("onnx")
    session = require("onnxruntime").InferenceSession(afterwit.export(policy, path / "a.onnx"))
    assert {one.name for one in session.get_inputs()} == set(observation)
    return session.run(None, {k: np.float32(v)[None] for k, v in observation.items()})[0][0]


@pytest.mark.parametrize("network", [None, Named])
def test_a_camera_policy_with_a_privileged_critic_needs_only_its_own_sensors(network, tmp_path):
    env, own = limited(WithState), {"network": network} if network else {}
    BUILT.clear()
    afterwit.train(
        "her", env, out=tmp_path, steps=160, critic_only=PRIVILEGED, quiet=True, **QUICK, **own
    )
    policy = afterwit.load(tmp_path, **own)
    if network:
        camera, place = (
            {"observation": (48, 48, 3)},
            dict.fromkeys([*PRIVILEGED, "desired_goal"], (2,)),
        )
        assert BUILT[:2] == [camera | {"desired_goal": (2,)}, camera | place]
        assert (policy._actor.weights["trunk_encoder"][0] != 1).any()
        assert afterwit.resume(tmp_path, env=env, steps=161, quiet=True, **own).steps > 160
    else:
        assert (policy.info["network"], policy.info["image_shift"]) == ("keypoints", 1)
        assert 100_000 < policy.info["buffer_size"] < 1.5e9 / 48**2 / 3

    def robot():
        return gym.wrappers.FilterObservation(env(), ["observation", "desired_goal"])

    seen = robot().reset(seed=0)[0]
    assert np.allclose(exported_action(policy, tmp_path, seen), policy.act(seen), atol=1e-4)
    assert afterwit.evaluate(policy, robot, episodes=2) == afterwit.evaluate(
        policy, env, episodes=2
    )


@pytest.mark.parametrize("algorithm", ["her", "ppo"])
def test_only_the_critic_depends_on_what_is_privileged(algorithm):
    with contextlib.ExitStack() as stack:
        driver = parts_of(
            stack, algorithm, point, critic_only="achieved_goal", frame_stack=2
        ).driver
    actor, outputs = driver.test_actor(), []
    for achieved, desired in [(0, 0), (0.5, 0), (0, 0.5)]:
        seen = actor.spaces.zeros(1)
        seen = seen._replace(achieved_goal=seen.state + achieved, desired_goal=seen.state + desired)
        inputs = actor.normalise(actor.stack(seen, actor.blank_memory(1)))
        policy, value, _ = actor.run(inputs, values=True)
        if value is None:
            value = driver.learner.critic(driver.state.critics[0], inputs, seen.state)
        outputs.append((policy.tolist(), value.tolist()))
    (policy, value), other_achieved, other_desired = outputs
    assert other_achieved[0] == policy != other_desired[0] and other_achieved[1] != value


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("her", point, {"critic_only": "acheived_goal"}, "achieved_goal"),
        ("her", point, {"critic_only": "observation,achieved_goal,desired_goal"}, "nothing to see"),
        ("sac", "Pendulum-v1", {"critic_only": "speed"}, "must be a Dict"),
        ("dqn", "BitFlipping-v0", {"critic_only": "achieved_goal"}, "dqn has none"),
        ("ppo", point, {"critic_only": "achieved_goal", "value_network": "shared"}, "separate"),
        ("her", point, {"goal_images": True}, "arrays of bytes"),
        ("acktr", point, {"network": Named}, "own"),
        ("ppo", point, {"network": Named}, "An Encoder is built from"),
        ("her", lambda: gym.wrappers.FrameStackObservation(point(), 3), {}, "--frame-stack 3"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(algorithm, env, settings, message):
    with pytest.raises(afterwit.InputError, match=message), contextlib.ExitStack() as stack:
        parts_of(stack, algorithm, env, **settings)


@pytest.mark.parametrize("shape", [(8, 8, 3), (3, 8, 8), (8, 8)])
def test_a_shift_moves_height_and_width_and_repeats_the_edge(shape):
    images = np.random.default_rng(0).integers(256, size=(2, 2, *shape), dtype="u1")
    offsets, axis = np.array([[2, -1], [0, 0]]), 3 if shape[0] == 3 else 2
    moved = shifted(images.reshape(2, 2, -1), Part((), shape), offsets).reshape(images.shape)
    expected = images.take((np.arange(8) - 2).clip(0), axis).take(
        (np.arange(8) + 1).clip(0, 7), axis + 1
    )
    assert (moved[0] == expected[0]).all() and (moved[1] == images[1]).all()


def test_a_large_camera_with_its_channels_first_is_kept_smaller_and_still_convolved():
    def env():
        inner = limited(Pictured)()
        space = spaces.Dict(
            dict(inner.observation_space, observation=spaces.Box(0, 255, (3, 144, 144), "u1"))
        )

        def enlarged(seen):
            return seen | {"observation": np.kron(seen["observation"].T, np.ones((3, 3), "u1"))}

        return gym.wrappers.TransformObservation(inner, enlarged, space)

    driver = filled("td3", env, 20)[0]
    batch, _ = driver.buffer.sample(np.random.default_rng(0), 1, 4, 0)
    assert batch.observation.pixels.shape == (1, 4, 3 * 72 * 72)
    assert driver.state.weights["trunk_image0_conv0"][0].shape == (3 * 4 * 4, 16)


def test_goal_images_are_stored_once_and_come_back_whole_after_the_ring_wraps():
    driver, played, _ = filled("her", limited(GoalPictures), 520, buffer_size=1001)
    buffer, rows = driver.buffer, step_rows(driver.buffer)[-20:]
    assert (
        buffer.storage.row_bytes < 48 * 48 * 3 + 100
        and buffer.storage.end == 52 * 22 > buffer.storage.capacity
    )
    for stored, seen in zip(
        buffer.storage.observation(rows + 1), played.next_observation, strict=True
    ):
        assert np.array_equal(stored, seen[-20:, 1])
    assert buffer.storage.take("desired_goal", step_rows(buffer)[:40]).any(axis=1).all()
    batch, _ = buffer.sample(np.random.default_rng(0), 1, 8, 0)
    seen = batch.observation  # Its achieved goal is no input, and so is left unshifted.
    assert (seen.pixels != seen.achieved_goal).any()
    assert jax.tree.map(lambda v: v.dtype, batch) == jax.tree.map(
        lambda v: v.dtype, buffer.blank(1, 8)
    )
    assert {n.split("_")[1] for n in driver.state.weights if "conv" in n} == {"image0"}


@pytest.mark.parametrize(("kind", "window"), [(FirstStepGoal, 101), (Point, 16)])
def test_the_window_covers_a_long_episode_only_if_its_start_has_a_cue(kind, window):
    def env():
        return gym.wrappers.TimeLimit(kind(), 100)

    with contextlib.ExitStack() as stack:
        parts = parts_of(stack, "her", env, network="lstm", sizing=False)
    assert parts.settings.values()["lstm_window"] == window


def test_a_goal_of_the_first_step_is_relabelled_there_and_paid_for_throughout():
    driver, played, parts = filled("her", limited(FirstStepGoal), 20, network="lstm", n_step=1)
    buffer, rows = driver.buffer, step_rows(driver.buffer)[:20]
    assert parts.settings.values()["lstm_window"] == 21 and not any(
        "differ" in n or "forgets" in n for n in parts.notices
    )
    real, new = played.observation.desired_goal[0, 0], np.tile(np.float32([0.3, 0.4]), (20, 1))
    for relabelled, goal in [(False, real), (True, new[0])]:
        batch = buffer.sampler.transitions(buffer.at(rows), new, np.full(20, relabelled), None)
        is_first = np.arange(21) < 20 - np.arange(20)[:, None]
        assert np.allclose(
            batch.next_observation.desired_goal.reshape(20, 21, 2), is_first[..., None] * goal
        )
        met = np.linalg.norm(played.next_observation.achieved_goal[:, 0] - goal, axis=1) < 0.15
        assert ((batch.reward == 0) == met).all()
    assert any("forgets" in n for n in filled("her", limited(FirstStepGoal), 1)[2].notices)


def test_a_structured_goal_reaches_compute_reward_and_onnx_in_its_own_form(tmp_path):
    driver, played, _ = filled("her", limited(Structured))
    assert driver.buffer.task.tolerance.tolist() == pytest.approx([0.15, np.inf, 0.15], rel=1e-3)
    assert (played.observation.achieved_goal[..., [0, 2]] == played.observation.state).all()
    afterwit.Policy(driver.test_actor(), {}).save(tmp_path / "model")
    policy, seen = afterwit.load(tmp_path / "model"), Structured().reset(seed=0)[0]
    flat = {"observation": seen["observation"]}
    for key in ("achieved_goal", "desired_goal"):
        flat |= {f"{key}.x.0": seen[key]["x"][0], f"{key}.x.1": 1, f"{key}.y": seen[key]["y"]}
    assert np.allclose(exported_action(policy, tmp_path, flat), policy.act(seen), atol=1e-4)


def test_the_documented_camera_robot_and_its_encoder_fit_each_other(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    settings = {"network": "own_camera_env:Profiles", "critic_only": "achieved_goal"}
    driver = filled("sac", "own_camera_env:Gantry-v0", 1, **settings)[0]
    assert len(driver.state.weights["trunk_dense0"][0]) == 2 * 4 * 16 + 2
    assert len(driver.state.critics[0]["critic_dense0"][0]) == 2 * 4 * 16 + 4 + 2


def test_the_kitchen_is_scored_without_touching_its_running_task():
    kwargs = {"tasks_to_complete": ["microwave", "light switch"]}
    with EnvSource("FrankaKitchen-v1", kwargs).opened() as env:
        goals = goals_of(
            played := play_for(afterwit.GoalTask(), env, 0, 2, 2), afterwit.GoalTask(), []
        )
        assert played.steps.success.tolist() == [0] * 4
        desired = played.steps.observation.desired_goal[:3]  # The switch's two numbers come first.
        off = np.array([[0.2, 0.2, 0.29], [0.22, 0.22, 0.29], [0.31, 0, 0.31]])
        rows = Rows(desired + off, desired, played.steps.info[:3])
        assert goals.reward(rows).tolist() == [0, -1, -2]
        assert goals.terminated(rows).tolist() == [1, 0, 0]
        assert env.unwrapped.step_task_completions == []


class Frozen(Pictured):
    def observe(self):
        return super().observe() | {"observation": np.zeros((48, 48, 3), np.uint8)}


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (Pictured, "is an image of 48 x 48"),
        (Frozen, "never changed"),
        (FirstStepGoal, "--network lstm"),
        (Structured, "those of x.0, x.1, y"),
    ],
)
def test_check_knows_each_form(kind, said):
    checkup = afterwit.check(limited(kind)())
    assert checkup.ok and said in str(checkup) and "differ" not in str(checkup)


def test_a_camera_policy_learns_to_estimate_the_achieved_goal_that_it_is_not_told(tmp_path):
    env, settings = limited(WithState), {"critic_only": PRIVILEGED, "quiet": True} | QUICK
    settings |= {"steps": 600, "batch_size": 32, "updates_per_step": 0.4, "test_network": "online"}
    actor = afterwit.train("her", env, out=tmp_path / "her", **settings).policy._actor
    seen = [env().reset(seed=seed)[0] for seed in range(30)]
    inputs = actor.replayed_inputs(actor.spaces.flatten(seen, each=True))
    estimate = actor.network.layer_outputs(actor.weights, inputs)[GOAL_ESTIMATE]
    truth = inputs.vector[:, actor.network.preprocessor.achieved_goal_place]
    assert np.mean((estimate - truth) ** 2) < 0.1 * truth.var()

    ppo = {"steps": 16, "rollout_steps": 16, "minibatches": 1, "epochs": 1, "eval_episodes": 0}
    run = afterwit.train("ppo", env, init=tmp_path / "her", out=tmp_path / "ppo", quiet=True, **ppo)
    assert GOAL_ESTIMATE in run.policy._actor.weights


@pytest.mark.parametrize("seed", range(3))
def test_keypoints_follow_a_spot_though_the_biases_would_switch_every_filter_off(seed):
    images = np.zeros((2, 32, 32, 1), "f4")
    images[0, 4:8, 4:8], images[1, 24:28, 24:28] = 1, 1
    settings, new = NetworkSettings(network="keypoints"), NewLayers(np.random.default_rng(seed), {})
    usual = cnn(settings, new, "eye", images)
    sunk = {name: [matrix, bias - 50] for name, (matrix, bias) in new.weights.items()}
    assert np.allclose(cnn(settings, Layers(sunk, {}), "eye", images), usual, atol=0.01)
    assert np.mean(usual[1] - usual[0]) > 0.5
