import contextlib
import sys

import gymnasium as gym
import numpy as np
import pytest

import afterwit
import vec_envs
from afterwit.drivers.collection import Collector
from afterwit.envs.adapters import adapted
from afterwit.envs.make import EnvSource, time_limit
from afterwit.envs.vectors import make_vector
from point_forms import Effort
from replays import step_rows
from runs import episodes
from toy_envs import QUICK, point
from untrained import parts_of

KINDS = [*gym.vector.AutoresetMode, "VecEnv", "torch", "jax"]


@pytest.fixture(autouse=True)
def stand_in_for_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", vec_envs.torch)


def vector(kind, make=point):
    if kind in ("torch", "jax"):
        return vec_envs.Batched([make] * 2, kind)
    return (
        vec_envs.VecEnv([make] * 2)
        if kind == "VecEnv"
        else gym.vector.SyncVectorEnv([make] * 2, autoreset_mode=kind)
    )


def replayed(env, **settings):
    """The steps that 45 of each env leave in replay, without their goals changed."""
    with contextlib.ExitStack() as stack:
        parts = parts_of(stack, "her", env, **QUICK, **settings)
        rng, buffer = np.random.default_rng(0), parts.driver.buffer
        steps, _ = parts.collector.collect(lambda *_: rng.uniform(-1, 1, (2, 2)), 45)
        buffer.add(steps)
        return buffer, step_rows(buffer), parts.settings.values()


@pytest.mark.parametrize("kind", KINDS)
def test_replay_holds_true_steps_and_relabels_them(kind):
    buffer, rows, settings = replayed(vector(kind))
    assert len(rows) == 80 and settings["gamma"] == 1 - 1 / 20  # It follows the time limit.
    now, then = (buffer.storage.take("achieved_goal", rows + k) for k in (0, 1))
    assert np.allclose(
        then, (now + 0.2 * buffer.storage.take("action", rows)).clip(-1, 1), atol=1e-5
    )
    everywhere = np.ones(len(rows), bool)
    assert (buffer.sampler.outcome(buffer.at(rows), then, everywhere)[0] == 0).all()
    assert (buffer.sampler.outcome(buffer.at(rows), then + 0.2, everywhere)[0] < 0).all()
    # Code in another process cannot be read.
    assert ("info" in buffer.sampler.columns) == (kind == "VecEnv")


@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_reward_that_reads_info_gets_that_of_its_own_env_and_step(kind):
    buffer, rows, _ = replayed(vector(kind, lambda: gym.wrappers.TimeLimit(Effort("arrays"), 20)))
    efforts = [info["effort"] for info in buffer.storage.take("info", rows)]
    assert np.allclose(efforts, (buffer.storage.take("action", rows) ** 2).mean(1), atol=1e-5)


def test_a_declared_task_serves_a_vector_with_no_reward_function():
    env = vector("jax")
    env.compute_reward = None
    with pytest.raises(afterwit.InputError, match="this env has none"):
        replayed(env)
    assert replayed(env, tolerance=0.3)[0].task.tolerance.tolist() == pytest.approx([0.3, 0.3])


def test_her_trains_tests_and_resumes_on_an_instance(tmp_path):
    env = vector("torch")
    run = afterwit.train("her", env, out=tmp_path, steps=240, quiet=True, **QUICK)
    assert {length for _, length in episodes(run.dir)} == {20}
    assert afterwit.resume(tmp_path, env=env, steps=280, quiet=True).steps == 280
    assert afterwit.evaluate(run.policy, env, episodes=3).mean_length == 20
    with pytest.raises(afterwit.InputError, match="the vector has 2"):
        afterwit.train("her", env, out=tmp_path / "b", num_envs=3)


class Counter(gym.Env):
    """Pays `first` for its first step and 1 for the next four, and succeeds on the last."""

    observation_space, action_space, level = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2), 0

    def __init__(self, first=10.0):
        self.first = first

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.time += 1
        reward, is_last = self.first if self.time == 1 else 1.0, self.time == 5
        return np.float32([self.time]), reward, False, is_last, {"success": is_last}

    def raised(self, by=0):
        return self.level + by


class Unstated(gym.vector.VectorEnv):
    """A vector that states no mode, and leaves the keys `hidden` out of its infos."""

    def __init__(self, mode, hidden=(), first=10.0):
        self.inner = gym.vector.SyncVectorEnv([lambda: Counter(first)] * 2, autoreset_mode=mode)
        self.num_envs, self.metadata, self.hidden = 2, {}, hidden
        self.single_observation_space = Counter.observation_space
        self.single_action_space = Counter.action_space

    def reset(self, **options):
        return self.inner.reset(**options)

    def step(self, actions):
        *results, info = self.inner.step(actions)
        if "final_info" in self.hidden:
            info |= info.get("final_info", {})
        return *results, {key: info[key] for key in info if key not in self.hidden}


def collected(env):
    collector = Collector(make_vector(EnvSource(env), 2), 0)
    steps, ended = collector.collect(lambda *_: np.zeros((2, 1)), 17)
    assert (steps.next_observation.state[steps.truncated] == 5).all()
    return [episode[:3] for episode in ended]


@pytest.mark.parametrize(
    "env",
    [
        lambda: Unstated("SameStep"),
        lambda: Unstated("SameStep", ["final_info"]),
        lambda: Unstated("NextStep"),
        *(
            lambda mode=mode: gym.wrappers.vector.DictInfoToList(vector(mode, Counter))
            for mode in gym.vector.AutoresetMode
        ),
    ],
)
def test_episodes_are_whole_with_no_stated_mode_or_with_infos_in_a_list(env):
    assert collected(env) == [(14, 5, 1)] * 6


@pytest.mark.parametrize("first", [10.0, 0.0])
def test_a_vector_that_hides_its_resets_is_refused(first):
    with pytest.raises(afterwit.InputError, match="states no autoreset_mode"):
        collected(lambda: Unstated("SameStep", ["final_obs"], first))


class OwnLimit(gym.Wrapper):
    def __init__(self, env, steps):
        super().__init__(env)
        self._max_episode_steps = steps


class LikeManiSkill(gym.vector.VectorEnv):
    """It holds one batched gym.Env, and its spec does not know the limit that the user chose."""

    spec = gym.envs.registration.EnvSpec("Simulator-v0", max_episode_steps=50)
    unwrapped = property(lambda self: self._env.unwrapped)

    def __init__(self, steps):
        self._env, self.num_envs = OwnLimit(Counter(), steps), 2


class LikeIsaacLab(vec_envs.VecEnv):
    """It holds one batched gym.Env too, and hands `indices` on to methods that take none."""

    def __init__(self):
        super().__init__([Counter] * 2)
        self.env = Counter()
        self.env.max_episode_length = 5

    def env_method(self, name, *arguments, indices=None):
        return getattr(self.env, name)(*arguments, indices=indices)


class WithIndices(vec_envs.VecEnv):
    def env_method(self, name, *arguments, indices=(0, 1), **options):
        return [self._envs[row].get_wrapper_attr(name)(*arguments, **options) for row in indices]


def test_a_simulators_own_time_limit_is_found():
    assert time_limit(adapted(LikeManiSkill(7))) == time_limit(OwnLimit(Counter(), 7)) == 7
    assert time_limit(OwnLimit(Counter(), None)) is None
    assert time_limit(adapted(LikeIsaacLab())) == 5
    assert collected(LikeIsaacLab) == [(14, 5, 1)] * 6


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, WithIndices])
def test_members_are_reached_through_their_wrappers(kind):
    env = adapted(kind([lambda: OwnLimit(Counter(), 5)] * 2))
    env.set_attr("level", [1, 2])
    assert (env.get_attr("level"), env.call("raised", by=10)) == ([1, 2], [11, 12])
    with pytest.raises(AttributeError, match="levle"):
        env.set_attr("levle", [1, 1])


@pytest.mark.parametrize("make", [LikeIsaacLab, lambda: LikeManiSkill(7)])
def test_one_simulator_answers_for_all_its_envs(make):
    env = adapted(make())
    env.set_attr("level", [3, 3])
    assert (env.get_attr("level"), env.call("raised", by=10)) == ([3, 3], [13, 13])
    with pytest.raises(afterwit.InputError, match="one value for all"):
        env.set_attr("level", [1, 2])
