"""The rewards that an env pays beneath NormalizeReward or VecNormalize.

Logs and scores get those. What the wrappers make of them goes to the learner, in the step's info.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.infos import NORMALISED_REWARD
from afterwit.core.spaces import single_spaces
from afterwit.core.spaces.goals import goal_shape
from afterwit.core.steps import LARGEST_NUMBER
from afterwit.envs import normalisers
from afterwit.envs.adapters import NumPyVector, layers, to_numpy
from afterwit.envs.step_results import reward_of

# Is called before a step. What it returns gives that step's own rewards, from its terminations.
Meter = Callable[[], Callable[[Any], Any]]


def with_own_rewards(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    is_done = any(isinstance(layer, OwnRewards) for layer in layers(env))
    return env if is_done or not (meter := meter_of(env)) else OwnRewards(env, meter)


def learns_normalised(env: Any) -> bool:
    """Not with goals: hindsight would mix those rewards with compute_reward's raw ones."""
    return goal_shape(single_spaces(env)[0]) is None


def meter_of(env: Any) -> Meter | None:
    """Of the innermost wrapper that normalises rewards, if there is one."""
    if isinstance(env, NumPyVector) and env.members_have("discounted_reward"):
        if not env.members:
            return _in_subprocesses(env)
        if all(meters := list(map(meter_of, env.members))):
            return lambda: _joined([meter() for meter in filter(None, meters)])
    for layer in reversed(layers(env)):
        if isinstance(layer, normalisers.REWARD_WRAPPERS):
            inner: Any = layer.env
            if not isinstance(vars(inner).get("step"), _Sum):
                inner.step = _Sum(inner.step)
            meter: Meter = inner.step.start
            return meter
        if normalisers.is_vec_normalize(layer) and layer.norm_reward:
            original = layer.get_original_reward
            return lambda: lambda _: original()  # noqa: B023
    return None


class OwnRewards(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], meter: Meter) -> None:
        super().__init__(env)
        self._meter, self._tells_learner = meter, learns_normalised(env)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        own = self._meter()
        observation, normalised, terminated, truncated, info = self.env.step(action)
        if self._tells_learner:
            info = {**info, NORMALISED_REWARD: reward_of(normalised)}
        return observation, reward_of(own(terminated)), terminated, truncated, info


class _Sum:
    """Stands in for the step() beneath the normaliser, which an outer wrapper may repeat."""

    def __init__(self, step: Callable[[Any], Any]) -> None:
        self._step, self._total = step, np.zeros(())

    def __call__(self, action: Any) -> Any:
        observation, reward, *rest = self._step(action)
        self._total = self._total + (own := to_numpy(reward))
        # One blow-up would otherwise spoil the wrapper's moments for good.
        is_sane = np.abs(own) <= LARGEST_NUMBER
        return observation, reward if is_sane.all() else np.where(is_sane, own, 0), *rest

    def start(self) -> Callable[[Any], Any]:
        self._total = np.zeros(())
        return lambda _: self._total


def _joined(readers: list[Callable[[Any], Any]]) -> Callable[[Any], Any]:
    return lambda terminated: [reward_of(read(terminated)) for read in readers]


def _in_subprocesses(env: NumPyVector) -> Meter:
    """There the wrappers are out of reach, but each adds the reward to a sum that can be read."""
    gamma, is_checked = np.array(env.get_attr("gamma")), False

    def totals() -> Any:
        return np.ravel(env.get_attr("discounted_reward"))

    def count() -> float:
        return 0.0 if is_checked else float(env.get_attr("return_rms")[0].count)

    def start() -> Callable[[Any], Any]:
        before, counted = totals(), count()

        def read(terminated: Any) -> Any:
            nonlocal is_checked
            if round(count() - counted) > 1:
                raise InputError(
                    "A wrapper repeats the steps of NormalizeReward in a subprocess, which hides "
                    "the env's own rewards; make NormalizeReward the outer of the two."
                )
            is_checked = True
            return totals() - before * gamma * ~terminated

        return read

    return start
