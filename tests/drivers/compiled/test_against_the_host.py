"""The same steps go to both drivers, which must make the same batches and rollouts of them."""

import contextlib

import jax
import numpy as np
import pytest

from afterwit import GoalTask
from afterwit.config import algorithms
from afterwit.config.sources import resolve
from afterwit.drivers.compiled.collection import Played
from afterwit.drivers.compiled.draws import drawing
from afterwit.drivers.compiled.storage import DeviceStorage
from afterwit.drivers.rollouts import to_rollout
from afterwit.envs.make import EnvSource
from afterwit.jax_envs.bit_flipping import BitFlipping
from afterwit.networks.actor import Memory
from afterwit.ranks.group import ALONE
from afterwit.training.parts import Parts
from toy_jax_envs import Walker

ENVS, CYCLE, CYCLES, STORED = 3, 10, 4, 25  # So the ring wraps, and episodes span cycles.
KEY = np.zeros(2, np.uint32)
REPLAY = {"cycle_length": CYCLE, "n_step": 3, "reward_scale": 2}
BONUSES = {"sizing": False, "movement_bonus": 0.2, "novelty_bonus": 0.3, "closeness_bonus": 0.2}
BONUSES |= {"approach_bonus": 0.2, "approach_from": (0, 1), "count_coasting": False}
BONUSES |= {
    "settling_steps": 2,
    "progress_bonus": 0.2,
    "bonus": lambda steps, _: steps.action[:, 0] / 2000,
}


def parts_for(name, env, **options):
    chosen, source = algorithms.find(name), EnvSource(env)
    options |= {"num_envs": ENVS, "eval_episodes": 0}
    settings = resolve(name, chosen, source, None, {}, options)
    with contextlib.ExitStack() as stack:
        return Parts.build(stack, chosen, source, settings, ALONE)


def as_played(steps, recorded=()):
    ended, index = steps.terminated | steps.truncated, np.zeros(steps.reward.shape, "i4")
    for time in range(1, len(index)):
        index[time] = (index[time - 1] + 1) * ~ended[time - 1]
    seen = steps.observation, steps.action, steps.reward, steps.next_observation
    flags = steps.terminated, ended, steps.success
    return Played(~steps.broken, index == 0, *seen, *flags, index, np.zeros_like(ended), recorded)


def assert_alike(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), ours, theirs)


@pytest.mark.parametrize(
    ("name", "env", "options"),
    [
        ("her", Walker(), BONUSES),
        ("her", Walker({"ends": True, "prize": 3.0}), {"sizing": False, "novelty_bonus": 0}),
        ("her", Walker({"ends": True}), {"sizing": False, "tolerance": 0.3, "novelty_bonus": 0}),
        (
            "her",
            Walker(),
            {"sizing": False, "task": GoalTask(lambda a, d, _: -1.0 * (abs(a - d).max() > 0.3))},
        ),
        ("dqn", BitFlipping(4), {"hindsight": "future"}),
    ],
)
def test_relabelled_transitions_are_the_hosts(name, env, options):
    parts = parts_for(name, env, **REPLAY, **options)
    driver = parts.driver

    @jax.jit
    def add(rest, storage, played):
        rest, columns = driver.columns(rest, played)
        return rest, storage.with_steps(columns, CYCLE)

    @jax.jit
    def relabel(rest, storage, rows, *asked):
        buffer = driver.buffer(rest, storage)
        scale = buffer.value_scale()
        return buffer.sampler.transitions(buffer.at(rows), *asked, None), scale

    for seed in range(3):
        rng, buffer = (
            np.random.default_rng(seed),
            parts_for(name, env, driver="host", **REPLAY, **options).driver.buffer,
        )
        steps, played = random_play(parts, rng)
        buffer.add(steps)
        rest, storage = driver.state.rest, DeviceStorage.blank(driver._like, STORED)
        for first in range(0, CYCLE * CYCLES, CYCLE):
            cycle = jax.tree.map(lambda v, first=first: v[first : first + CYCLE], played)
            rest, storage = add(rest, storage, cycle)

        stored = np.flatnonzero(buffer.storage.steps_left(np.arange(buffer.storage.end)))
        by_number = stored[buffer.storage.take("action", stored)[:, 0].argsort()]
        rows = rng.integers((CYCLE * CYCLES - STORED) * ENVS, len(by_number), 300)
        near = by_number[np.minimum(rows + ENVS * rng.integers(3, size=300), len(by_number) - 1)]
        asked = buffer.storage.after("achieved_goal", near), rng.random(300) < 0.8
        batch, scale = relabel(rest, storage, rows, *asked)
        assert_alike(np.array(scale), np.array(buffer.value_scale()))
        assert_alike(batch, buffer.sampler.transitions(buffer.at(by_number[rows]), *asked, None))
        assert len(np.unique(batch.discount)) > 2


def random_play(parts, rng):
    """Each step's action is replaced by its row on the device, so that it can be traced."""
    spaces = parts.collector.vector.spaces
    parts.collector.abandon_episodes()
    steps, _ = parts.collector.collect(
        lambda *_: np.array([spaces.random_action(rng) for _ in range(ENVS)]), CYCLE * CYCLES
    )
    steps.truncated[-1] = True
    numbers = np.arange(steps.reward.size).reshape(-1, ENVS, 1) * np.ones(spaces.action_width)
    steps = steps._replace(action=numbers)
    return steps, as_played(steps)


@pytest.mark.parametrize("strategy", ["future", "final", "episode", "random"])
def test_each_strategy_draws_evenly_from_the_goals_that_it_may(strategy):
    plain = dict.fromkeys(["real_goal_share", "swap_met_goals", "goal_jitter"], 0)
    plain |= dict.fromkeys(["movement_share", "movement_bonus", "novelty_bonus"], 0)
    parts = parts_for("her", Walker(), hindsight=strategy, sizing=False, cycle_length=40, **plain)
    driver, (_, played) = parts.driver, random_play(parts, np.random.default_rng(0))
    numbers = played.action.astype("f4")  # As goals, they tell which step a goal came from.
    played = played._replace(
        next_observation=played.next_observation._replace(achieved_goal=numbers)
    )

    @jax.jit
    def sample(played):
        rest, columns = driver.columns(driver.state.rest, played)
        storage = jax.tree.map(jax.numpy.asarray, DeviceStorage.blank(driver._like, 40))
        storage = storage.with_steps(columns, 40)
        batches = drawing(lambda rng: driver.buffer(rest, storage).sample(rng, 1, 40_000, 0), KEY)[
            0
        ]
        return jax.tree.map(lambda values: values[0], batches)

    batch = jax.device_get(sample(played))
    rows, goals = batch.action[:, 0].astype(int), batch.observation.desired_goal[:, 0]
    relabelled = goals == goals.round()
    assert relabelled.mean() == pytest.approx(0.8, abs=0.01)
    episode = (played.episode_start.cumsum(0) * ENVS + np.arange(ENVS)).ravel()
    same, later = episode[:, None] == episode, np.triu(np.ones((120, 120), bool))
    allowed = {"future": same & later, "episode": same, "random": same | True}
    allowed = allowed.get(strategy, same & played.ended.ravel())
    counts = np.zeros((120, 120))
    np.add.at(counts, (rows[relabelled], goals[relabelled].astype(int)), 1)
    expected = (allowed / allowed.sum(1, keepdims=True))[allowed] * relabelled.sum() / 120
    assert not counts[~allowed].any()
    assert ((counts[allowed] - expected) ** 2 / expected).mean() == pytest.approx(1, abs=0.35)


def test_a_rollout_is_the_hosts():
    options = {"rollout_length": 32, "network": "lstm", "lstm_width": 4, "frame_stack": 2}
    parts = parts_for("ppo", Walker(), **options)
    driver, host = parts.driver, parts_for("ppo", Walker(), driver="host", **options).driver
    steps, _ = parts.collector.collect(host.explorer(0), 32)
    host.observe(steps)
    segments, actor = host.buffer.segments(steps), host.test_actor()
    theirs = to_rollout(segments, actor, host.rewards, host.learner.state_value)

    seen, start = segments.seen, segments.played.episode_start
    after = np.concatenate([seen.rnn_state[1:], host.buffer.memory.rnn_state[None]])
    memory = Memory(start, seen.vector, seen.pixels, after)
    played = as_played(steps, (segments.played.behaviour, seen.rnn_state, memory))
    ours = jax.jit(lambda p: driver.rollout(actor, p, driver._scaled(driver.state.rest, p)[1]))
    assert steps.terminated.any() and steps.truncated.any()
    assert_alike(ours(played), theirs)
