import dataclasses

import jax
import numpy as np
import pytest
from gymnasium import spaces

import afterwit
from afterwit.additions.features import Features, FeatureSettings
from afterwit.core import files
from afterwit.core.spaces import Spaces
from afterwit.core.spaces.parts import Part
from afterwit.core.steps import Inputs, Observation
from afterwit.maths.moments import Moments
from afterwit.networks.inputs import InputSettings, Preprocessor
from afterwit.networks.settings import NetworkSettings
from learners import batch_of, started
from on_policy import driver_for
from toy_envs import Point
from toy_tasks import Odd


@pytest.mark.parametrize("activation", ["relu", "hard_swish"])
def test_numpy_acts_as_jax_learns(activation):
    (ddpg, state), (seen, action, *_) = (
        started("ddpg", activation=activation, layers=2),
        batch_of([0] * 5, [0] * 5),
    )
    for network, arguments in (
        (ddpg.network, (state.weights, seen)),
        (ddpg.critic, (state.critics[0], seen, action)),
    ):
        assert isinstance(network(*arguments), np.ndarray)
        np.testing.assert_allclose(network(*arguments), jax.jit(network)(*arguments), atol=1e-5)


def test_a_network_by_hand():
    network = started("ddpg", activation="relu", hidden=2)[0].network
    weights = {"trunk_dense0": [np.array([[1.0, -1]]), np.array([1.0, 0])]}
    weights["action"] = [np.array([[2.0], [5]]), np.array([7.0])]
    outputs = network(weights, Inputs(np.array([[3.0], [-2.0]]), np.zeros((2, 0))))
    assert outputs.tolist() == [[2 * 4 + 7], [5 * 2 + 7]]


def test_inputs_by_hand():
    seen = Observation(np.array([300.0, 0]), np.ones(2), np.full(2, 2.0), np.array([51]))
    spaces, settings = (
        Spaces.of(Point()),
        InputSettings(relative_goals=True, raw_input_clip=200, image_size=0),
    )
    direction = Features(FeatureSettings(), (2.0, 2.0))  # 2 tolerances off.
    rich = Preprocessor(spaces, settings, NetworkSettings(), direction)
    expected = [200, 0, 1, 1, 1, 1, 2 / 3, 2 / 3, np.log(3), 0.2]
    np.testing.assert_allclose(rich.features(seen).vector, expected, 1e-6)
    settings = InputSettings(
        achieved_goal_input=False, least_deviation=0.01, input_clip=5, image_size=0
    )
    plain = Preprocessor(spaces, settings, NetworkSettings())
    scales = plain.scales(Moments(1, np.array([0, 0, 1, 2.02, 0]), np.array([1, 1, 4, 0, 1])))
    np.testing.assert_allclose(
        plain.normalise(plain.features(seen), scales).vector, [5, 0, 0.5, -2, 0.2], 1e-5
    )


def compressed(images, pixels, **settings):
    spaces = dataclasses.replace(Spaces.of(Point()), images=images)
    preprocessor = Preprocessor(spaces, InputSettings(**settings), NetworkSettings())
    small = preprocessor.compress(spaces.zeros(1)._replace(pixels=np.uint8([pixels]))).pixels
    assert small.dtype == np.uint8
    return small[0].tolist()


def test_images_are_averaged_down_along_their_long_axes():
    images, pixels = (
        (Part(("a",), (2, 5)), Part(("b",), (4, 1))),
        [0, 10, 1, 2, 3, 255, 255, 0, 0, 9, 10, 20, 30, 50],
    )
    assert compressed(images, pixels, image_size=2) == [5, 2, 255, 3, 15, 40]


def test_images_are_scaled_by_their_bounds_before_they_are_averaged():
    images = Part(("a",), (1, 4), byte_range=(0, 1)), Part(("b",), (1, 2), byte_range=(10, 15))
    pixels = [0, 1, 1, 1, 9, 11]
    assert compressed(images, pixels, scale_images=True) == [0, 255, 255, 255, 0, 51]
    assert compressed(images, pixels, scale_images=True, image_size=2) == [128, 255, 0, 51]


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "sac"])
@pytest.mark.parametrize(("high", "one"), [(1, 255), (255, 1)])
def test_a_board_fills_the_range_of_a_byte(algorithm, high, one):
    actions = spaces.Box(-1, 1, (1,)) if algorithm == "sac" else spaces.Discrete(2)
    actor = driver_for(
        algorithm, lambda: Odd(actions, spaces.Box(0, high, (2, 2), np.uint8))
    ).test_actor()
    vector, pixels = actor.features(actor.spaces.flatten(np.eye(2, dtype=np.uint8)))
    assert np.r_[vector * 255, pixels] == pytest.approx([one, 0, 0, one])


@pytest.mark.parametrize("write", [lambda policy, path: policy.save(path), afterwit.export])
def test_a_model_that_is_not_finite_is_not_written(short_run, tmp_path, write):
    policy = afterwit.load(short_run.dir)
    policy._actor.moments.variance[0] = np.inf
    with pytest.raises(afterwit.Error, match="moments/variance is not finite"):
        write(policy, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_loaded_policy_gives_the_same_valid_actions_singly_and_in_batches(short_run):
    env, policy = Point(), afterwit.load(short_run.dir)
    observations = [env.reset(seed=seed)[0] for seed in range(4)]
    actions = [policy.act(observation) for observation in observations]
    assert all(env.action_space.contains(action) for action in actions)
    np.testing.assert_array_equal(actions, [short_run.policy.act(o) for o in observations])
    batch = {key: np.stack([o[key] for o in observations]) for key in observations[0]}
    np.testing.assert_allclose(policy.act(batch), actions, atol=1e-5)


def test_an_observation_with_nan_never_becomes_an_action(short_run):
    observation = {**Point().reset(seed=0)[0], "observation": [np.nan, 0]}
    with pytest.raises(afterwit.InputError, match="NaN"):
        short_run.policy.act(observation)


DAMAGE = {
    "empty": lambda whole: b"",
    "cut": lambda whole: whole[:-100],
    "a flipped bit": lambda whole: whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:],
    "an edited header": lambda whole: whole.replace(b"hard_swish", b"hard_swiss"),
    "text": lambda whole: b"version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model_is_refused(short_run, tmp_path, damage):
    path = tmp_path / "model.safetensors"
    path.write_bytes(DAMAGE[damage]((short_run.dir / path.name).read_bytes()))
    with pytest.raises(afterwit.InputError, match="damaged"):
        afterwit.load(path)


def test_other_kinds_and_later_versions_are_named(short_run, tmp_path, monkeypatch):
    with pytest.raises(afterwit.InputError, match="not an afterwit model"):
        afterwit.load(short_run.dir / "checkpoint" / "state.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", 99)
        short_run.policy.save(tmp_path / "later")
    with pytest.raises(afterwit.InputError, match=r"version 99.*upgrade"):
        afterwit.load(tmp_path / "later")


def test_another_simulator_version_gives_a_warning(short_run, tmp_path):
    policy = afterwit.load(short_run.dir)
    policy.info["versions"]["mujoco"] = "3.3.7"
    policy.save(tmp_path / "old")
    with pytest.warns(UserWarning, match=r"mujoco 3\.3\.7"):
        afterwit.load(tmp_path / "old")


@pytest.mark.parametrize(
    ("env", "episodes", "least"),
    [
        ("FetchReach-v4", 50, 0.99),
        ("FetchPush-v4", 50, 0.9),
        ("FetchPickAndPlace-v4", 50, 0.9),
        ("FetchSlide-v4", 50, 0.6),
        ("HandManipulateBlockRotateZ-v1", 16, 0.6),
        ("AntMaze_UMaze-v5", 8, 0.6),
        ("PointMaze_Large-v3", 8, 0.6),
    ],
)
def test_the_shipped_policies_do_their_tasks(env, episodes, least):
    """A short test allows for chance; docs/performance.md has their scores over many episodes."""
    assert afterwit.evaluate(env, episodes=episodes).success_rate >= least


def test_a_shipped_policy_is_found_with_its_envs_module_too():
    assert afterwit.evaluate("gymnasium_robotics:FetchReach-v4", episodes=4).success_rate == 1
