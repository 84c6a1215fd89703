import json

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.baselines.common import atari_wrappers
from afterwit.config.algorithms import ALGORITHMS
from afterwit.config.sources import resolve
from afterwit.drivers.collection import Collector, SignalSettings
from afterwit.envs import wrappers
from afterwit.envs.games import frames
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from extras import require

BREAKOUT, AIRSTRIKER = "BreakoutNoFrameskip-v4", "Airstriker-Genesis-v0"


def played(env, seed, steps):
    rng, seen, rewards = np.random.default_rng(0), [env.reset(seed=seed)[0]], []
    for _ in range(steps):
        observation, reward, *_ = env.step(rng.integers(env.action_space.n))
        seen.append(observation)
        rewards.append(reward)
    return np.array(seen), rewards


@pytest.mark.parametrize(("old", "new"), [((10, 7), (4, 3)), ((3, 3), (6, 2))])
def test_resizing_takes_the_mean_of_each_area(old, new):
    screen = np.random.default_rng(0).integers(256, size=old, dtype=np.uint8)
    fine = screen.repeat(new[0], 0).repeat(new[1], 1).reshape(new[0], old[0], new[1], old[1])
    assert np.abs(frames.resized(screen, *new) - fine.mean((1, 3))).max() <= 0.501


def test_atari_is_the_stock_game_skipped_once_and_pooled():
    require("ale_py")
    ours = afterwit.make_env("ALE/Pong-v5", sticky_actions=0, noop_max=0, press_fire=False)
    stock = gym.make("PongNoFrameskip-v4", obs_type="grayscale")
    stock.reset(seed=5)
    rng, screens, rewards = np.random.default_rng(0), [stock.step(0)[0] for _ in range(2)], []
    expected = [np.maximum(*screens)]
    for _ in range(100):
        action = rng.integers(6)
        screens, paid, *_ = zip(*(stock.step(action) for _ in range(4)), strict=True)
        expected.append(np.maximum(*screens[2:]))
        rewards.append(sum(paid))
    seen, our_rewards = played(ours, 1, 100)
    np.testing.assert_array_equal(seen, frames.resized(np.array(expected), 84, 84))
    assert our_rewards == rewards
    assert any(rewards)


def test_an_atari_game_depends_on_its_seed_alone():
    require("ale_py")
    env = afterwit.make_env("ALE/Breakout-v5")
    first, other, again = (played(env, seed, 60)[0] for seed in (1, 2, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_the_learner_gets_lives_and_signs_and_the_logs_whole_games():
    require("ale_py")
    vector = make_vector(EnvSource(lambda: afterwit.make_env("ALE/Asterix-v5")), 1, keep_info=True)
    rng, starts = np.random.default_rng(0), []

    def act(_, fresh):
        starts.append(fresh[0])
        return rng.integers(9, size=(1, 1))

    steps, (game,) = Collector(vector, 0, SignalSettings(True, True)).collect(
        act, 2000, one_episode=True
    )
    assert (game.length, game.reward) == (len(steps.reward), 50 * steps.reward.sum())
    assert game.reward > 0
    assert steps.terminated.sum() == 3
    assert starts == [True, *steps.terminated[:-1, 0]]


@pytest.mark.parametrize(
    "algorithm", ["dqn", "ppo", "ppo1", "ppo2", "a2c", "acer", "acktr", "trpo"]
)
@pytest.mark.parametrize(
    ("env", "sticky"), [(BREAKOUT, 0), ("ALE/Pong-v5", 0.25), (AIRSTRIKER, 0.25)]
)
def test_every_discrete_algorithm_has_a_preset_for_games(algorithm, env, sticky):
    source = EnvSource(env)
    values = source.prepared(resolve(algorithm, ALGORITHMS[algorithm], source, None, {}, {}))[
        1
    ].values()
    names = ("frame_stack", "frame_skip", "sticky_actions", "clip_rewards", "end_on_life_loss")
    assert [values[name] for name in names] == [4, 4, sticky, True, env != AIRSTRIKER]
    assert values["steps"] == 10_000_000


def test_a_model_remembers_its_preparation_and_resumes_mid_game(tmp_path):
    require("ale_py")
    small = {"frame_size": 20, "network": "cnn_small", "max_game_steps": 70, "frame_skip": 3}
    small |= {"num_envs": 1, "cycle_length": 20, "learning_starts": 40, "batch_size": 4}
    small |= {"steps": 100, "eval_interval": 60, "buffer_size": 2000, "quiet": True}
    whole = afterwit.train("dqn", "ALE/Breakout-v5", out=tmp_path / "a", **small)
    afterwit.train("dqn", "ALE/Breakout-v5", out=tmp_path / "b", callback=lambda _: True, **small)
    cut = afterwit.resume(tmp_path / "b", quiet=True)
    weights = [run.policy._actor.weights["head_action"][0].tolist() for run in (whole, cut)]
    assert weights[0] == weights[1]
    assert json.loads((cut.dir / "params.json").read_text())["sticky_actions"] == 0.25

    policy = afterwit.load(cut.dir)
    assert afterwit.evaluate(policy, episodes=1).mean_length == 70
    assert afterwit.make_env(policy).observation_space.shape == (20, 20)
    assert policy.act(gym.make("ALE/Breakout-v5").reset(seed=0)[0]) in range(4)


def test_the_shipped_breakout_policy_plays():
    require("ale_py")
    limit = {"max_episode_steps": 500}
    assert afterwit.evaluate(BREAKOUT, episodes=2, env_kwargs=limit).mean_return >= 6


def test_the_shipped_pong_policy_wins_points():
    require("ale_py")
    limit = {"max_episode_steps": 500}
    assert afterwit.evaluate("PongNoFrameskip-v4", episodes=1, env_kwargs=limit).mean_return >= 3


def test_retro_trains_with_an_emulator_in_each_worker(tmp_path):
    require("stable_retro")
    game = {"buttons": "LEFT,RIGHT+B,NOOP", "start_states": "Level1", "max_game_steps": 15}
    small = {"frame_size": 8, "network": "mlp", "num_envs": 2, "steps": 60, "eval_episodes": 1}
    run = afterwit.train("a2c", AIRSTRIKER, out=tmp_path, quiet=True, **game, **small)
    assert run.policy._actor.spaces.action_classes == (3,)
    assert (tmp_path / "0.monitor.csv").read_text().count(",15,") == 4
    assert afterwit.evaluate(tmp_path, episodes=2).mean_length == 15


def test_retro_buttons_states_and_movies(tmp_path):
    require("stable_retro")
    with pytest.raises(afterwit.InputError, match="did you mean 'Level1'"):
        afterwit.make_env(AIRSTRIKER, start_states="Level2")
    with pytest.raises(afterwit.InputError, match="did you mean 'RIGHT'"):
        afterwit.make_env(AIRSTRIKER, buttons="RIHGT")
    with wrappers.RecordMovies(afterwit.make_env(AIRSTRIKER, buttons="sonic"), tmp_path, 2) as env:
        pressed = np.compress(env.get_wrapper_attr("action")(5), env.unwrapped.buttons)
        assert sorted(pressed) == ["B", "DOWN"]
        first, _, again = (played(env, seed, 20)[0] for seed in (1, 2, 1))
    assert np.array_equal(first, again)
    assert len(list(tmp_path.glob("*/*.bk2"))) == 2


class Echo(gym.Env):
    """Pays the action less 1, and shows its age."""

    observation_space, action_space = (
        gym.spaces.Box(0, 255, (2, 2, 3), np.uint8),
        gym.spaces.Discrete(9),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        return np.zeros((2, 2, 3), np.uint8), {}

    def step(self, action):
        self.actions.append(action)
        return np.full((2, 2, 3), len(self.actions) % 256, np.uint8), action - 1, False, False, {}


def test_a_sticky_action_lasts_one_more_frame():
    env = wrappers.StickyFrameSkip(Echo(), 3, 0.25)
    env.reset(seed=0)
    rewards = [env.step(step % 2)[1] for step in range(2000)]
    frames = np.reshape(env.unwrapped.actions, (-1, 3))
    assert (np.arange(2000) % 2 == frames[:, 1:].T).all()
    assert np.mean(frames[:, 0] != frames[:, 1]) == pytest.approx(0.25, abs=0.03)
    assert rewards == (frames - 1).sum(axis=1).tolist()


def test_the_other_wrappers():
    env = wrappers.PartialFrameStack(wrappers.AllowBacktracking(Echo()), 3)
    env.reset()
    seen, rewards, *_ = zip(*map(env.step, [3, 0, 0, 2, 4]), strict=True)
    assert rewards == (2, 0, 0, 0, 2)
    assert (seen[0][0, 0].tolist(), seen[-1][0, 0].tolist()) == ([0, 0, 1, 1, 1], [3, 4, 5, 5, 5])
    env = wrappers.Warp(wrappers.RandomStart(Echo(), 3), 1, 1, colour=True)
    assert {tuple(env.reset(seed=s)[0].ravel()) for s in range(30)} == {(n,) * 3 for n in range(4)}


@pytest.mark.parametrize("name", ["Echo-Arcade-v0", "EchoNoFrameskip-v4"])
def test_a_users_own_env_is_no_game_whatever_its_name(name, monkeypatch):
    monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, Echo))
    assert afterwit.make_env(name).observation_space == Echo.observation_space
    assert (
        resolve("ppo", ALGORITHMS["ppo"], EnvSource(name), None, {}, {}).values()["frame_stack"]
        == 1
    )


@pytest.mark.parametrize("game", ["Backgammon", "VideoCheckers"])
def test_games_whose_action_0_is_fire_start_with_nothing_pressed(game):
    noop, pressed = require("ale_py").Action.NOOP, []

    class Spy:
        def __init__(self, ale):
            self.ale = ale

        def act(self, action, *strength):
            pressed.append(action)
            return self.ale.act(action, *strength)

        def __getattr__(self, name):
            return getattr(self.ale, name)

    ours = afterwit.make_env(f"ALE/{game}-v5", sticky_actions=0)
    ours.set_wrapper_attr("_ale", Spy(ours.unwrapped.ale))
    theirs = atari_wrappers.NoopResetEnv(gym.make(f"ALE/{game}-v5"))
    theirs.unwrapped.ale = Spy(theirs.unwrapped.ale)
    for env in (ours, atari_wrappers.wrap_deepmind(theirs)):
        pressed.clear()
        env.reset(seed=0)
        assert set(pressed) == {noop}
        env.step(0)
        assert pressed[-1].name == "FIRE"
