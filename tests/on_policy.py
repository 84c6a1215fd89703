"""Drivers with their learners, and rollouts that they have played."""

import jax
import numpy as np

from afterwit.algorithms.learner import Context, OptimiserSettings
from afterwit.config.algorithms import find
from afterwit.config.sources import resolve
from afterwit.data.demonstrations import Demonstrations
from afterwit.drivers.collection import Collector
from afterwit.drivers.rollouts import to_rollout
from afterwit.envs.make import EnvSource
from afterwit.envs.vectors import make_vector
from afterwit.formats.policy import Policy
from afterwit.ranks.group import ALONE
from afterwit.training.build import build as build_driver
from afterwit.training.probe import probe
from afterwit.training.resolve import resolve as resolve_for_env


def build(name, env, notices=None, preset=None, **given):
    """A driver, and its settings as resolved with the env."""
    source, algorithm = EnvSource(env), find(name)
    settings = resolve(str(name), algorithm, source, preset, {}, given)
    notices = [] if notices is None else notices
    found = probe(source.make(), source.is_instance, algorithm.learner, settings, ALONE, notices)
    settings = resolve_for_env(algorithm.learner, settings, found, notices)
    demos = None if settings.is_on("data") else Demonstrations.of(settings, found.env)
    return build_driver(algorithm.learner, settings, found, ALONE, notices, demos)


def driver_for(algorithm, env, **given):
    return build(algorithm, env, **given)[0]


def policy_of(driver):
    return Policy(driver.test_actor(), {})


def play(driver, env, length=None):
    """Returns a cycle's steps, and the rollout that the learner would get."""
    collector = Collector(make_vector(EnvSource(env), driver.num_envs), 0)
    steps, _ = collector.collect(driver.explorer(0), length or driver.cycle_length)
    driver.observe(steps)
    return steps, to_rollout(
        driver._latest, driver.test_actor(), driver.rewards, driver.learner.state_value
    )


def prepared(algorithm, env, **given):
    """A learner, its first state, and a rollout."""
    driver = driver_for(algorithm, env, **given)
    return driver.learner, driver.state, play(driver, env)[1]


def update(learner, state, rollout, progress=0, generator=None):
    rate = learner.settings[OptimiserSettings].rate(progress)
    if learner.loops_in_python:
        return learner.update(state, rollout, Context(progress, rate, 0, 0, rng=generator or rng()))
    return jax.jit(learner.update)(state, rollout, Context(progress, rate, 0, 0))


def rng():
    return np.random.default_rng(0)
