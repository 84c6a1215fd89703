import gymnasium as gym
import numpy as np
import pytest

from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.envs.vectors.fetch import FetchVector
from afterwit.envs.vectors.hand import HandVector
from afterwit.envs.vectors.vector import GymVector

TASKS = [
    f"Fetch{task}{reward}-v4"
    for task in ("Reach", "Push", "PickAndPlace", "Slide")
    for reward in ("", "Dense")
]
HANDS = ["HandManipulateBlockRotateZ-v1", "HandManipulateEggFull-v1", "HandManipulatePenDense-v1"]


def chase(rng, observation):
    """Heads for the object (for Reach, the goal), so that contacts are compared too."""
    if observation.desired_goal.shape[1] == 7:  # The hand holds its object from the start.
        return rng.normal(0, 0.7, (len(observation.state), 20)).astype(np.float32)
    has_object = observation.state.shape[1] > 10
    target = observation.achieved_goal if has_object else observation.desired_goal
    action = rng.normal(0, 0.4, (len(target), 4))
    action[:, :3] += 12 * (target - observation.state[:, :3])
    return action.astype(np.float32)  # Some lie out of bounds, which the stock env clips.


@pytest.mark.parametrize("task", TASKS + HANDS)
def test_batched_steps_equal_stock_steps(task):
    source = EnvSource(task, {"max_episode_steps": 15} if task in HANDS else {})
    fast, stock = make_vector(source, 2), [source.make(), source.make()]
    assert isinstance(fast, HandVector if task in HANDS else FetchVector)
    fast.threads = 2
    rng, furthest = np.random.default_rng(0), 0

    def check(observation, expected):
        for row, raw in enumerate(expected):
            keys = ("observation", "achieved_goal", "desired_goal")
            for part, key in zip(observation[:3], keys, strict=True):
                np.testing.assert_allclose(part[row], raw[key], rtol=0, atol=1e-12)

    for envs, seeds in [([0, 1], [1, 2]), ([1], [3])]:
        if task in HANDS and envs == [1]:  # A used hand starts its solver from the last episode.
            stock[1] = source.make()
        start = observation = fast.reset(envs, seeds)
        check(observation, [stock[i].reset(seed=s)[0] for i, s in zip(envs, seeds, strict=True)])
        for _ in range(fast.time_limit):
            actions = chase(rng, observation)
            outcome = fast.step(envs, actions)
            results = [stock[i].step(a) for i, a in zip(envs, actions, strict=True)]
            raw, rewards, terminated, truncated, infos = zip(*results, strict=True)
            check(observation := outcome.observation, raw)
            np.testing.assert_allclose(outcome.reward, rewards, rtol=0, atol=1e-12)
            assert outcome.terminated.tolist() == list(terminated)
            assert outcome.truncated.tolist() == list(truncated)
            assert outcome.success.tolist() == [info["is_success"] for info in infos]
            assert not outcome.broken.any()
        assert outcome.truncated.all()
        furthest = max(furthest, np.abs(observation.achieved_goal - start.achieved_goal).max())
    assert furthest > 0.02
    fast.close()


def test_a_hand_with_touch_sensors_is_stepped_by_its_own_code():
    source = EnvSource("HandManipulateEgg_BooleanTouchSensors-v1")
    assert isinstance(make_vector(source, 1), GymVector)


def test_env_arguments_reach_the_fast_path():
    vector = make_vector(
        EnvSource("FetchReach-v4", {"max_episode_steps": 2, "reward_type": "dense"}), 1
    )
    assert isinstance(vector, FetchVector)
    vector.reset([0], [0])
    first, second = (vector.step([0], np.zeros((1, 4), "f4")) for _ in range(2))
    assert (first.truncated[0], second.truncated[0]) == (False, True)
    assert -1 < first.reward[0] < 0


def test_a_function_that_only_calls_make_gets_the_fast_path():
    assert isinstance(make_vector(EnvSource(EnvSource("FetchPush-v4").make), 3), FetchVector)


def test_a_users_wrapper_is_never_bypassed():
    def wrapped():
        return gym.wrappers.TransformReward(EnvSource("FetchReach-v4").make(), lambda r: r + 5)

    vector = make_vector(EnvSource(wrapped), 1)
    assert isinstance(vector, GymVector)
    vector.reset([0], [0])
    assert vector.step([0], np.zeros((1, 4), "f4")).reward[0] in (4, 5)


def test_a_patched_method_is_never_bypassed():
    def patched():
        env = EnvSource("FetchReach-v4").make()
        env.unwrapped._step_callback = lambda: None
        return env

    assert isinstance(make_vector(EnvSource(patched), 1), GymVector)


def test_models_changed_by_the_user_are_not_shared():
    """Each call may randomise the physics, and then each copy must keep its own."""
    frictions = iter([0.1, 0.2, 0.3])

    def randomised():
        env = EnvSource("FetchPush-v4").make()
        env.unwrapped.model.geom_friction[:, 0] = next(frictions)
        return env

    assert isinstance(make_vector(EnvSource(randomised), 3), GymVector)


@pytest.mark.parametrize("fast", [True, False])
def test_mujocos_silent_restart_counts_as_a_blow_up(fast, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log of its own.
    source = EnvSource("FetchPush-v4")
    vector = make_vector(source, 2) if fast else GymVector([source.make(), source.make()], False)
    vector.reset([0, 1], [0, 1])
    (vector._data[1] if fast else vector._envs[1].unwrapped.data).qvel[8] = np.nan
    assert vector.step([0, 1], np.zeros((2, 4), "f4")).broken.tolist() == [False, True]
    vector.reset([1], [2])
    assert not vector.step([0, 1], np.zeros((2, 4), "f4")).broken.any()
