"""The traced form of goals/outcomes.py: what another goal would have brought."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from afterwit.core.state import saved_as
from afterwit.core.steps import ValueScale
from afterwit.drivers.compiled.collection import Played, running_maximum
from afterwit.goals.outcomes import STEPS_FOR_SCALE
from afterwit.goals.task import Goals
from afterwit.jax_envs.functional import JaxEnv
from afterwit.maths.moments import Tensor

_agree = functools.partial(jnp.isclose, rtol=1e-4, atol=1e-6)


@saved_as(
    least_margin="least_margin",
    endings="endings",
    is_trusted="trusts_terminated",
    ranges="ranges",
    sums="sums",
    extras="extras",
)
class Estimates(NamedTuple):
    least_margin: Tensor  # Over the baseline, that meets a goal.
    endings: Tensor  # Met goals that ended their episode, less those that did not.
    is_trusted: Tensor  # No step has yet contradicted compute_terminated.
    ranges: Tensor  # Of the rewards of plain, met and failed steps, widened to hold 0.
    sums: Tensor  # Of the first real rewards, to the powers 0, 1 and 2.
    extras: Tensor  # For each env, how far rewards fell below and rose above their goal terms.

    def noting(self, reward: Tensor, met: Tensor, failed: Tensor) -> "Estimates":
        kinds = jnp.stack([~met & ~failed, met & ~failed, failed])
        chosen, (low, high) = jnp.where(kinds, reward, 0).reshape(3, -1), self.ranges.T
        bounds = jnp.minimum(low, chosen.min(1)), jnp.maximum(high, chosen.max(1))
        return self._replace(ranges=jnp.stack(bounds, axis=1))


class Outcomes:
    def __init__(self, env: JaxEnv, goals: Goals | None) -> None:
        self._env, self._goals = env, goals
        self._sparse = goals if goals and goals.tolerance is not None else None

    def first(self, envs: int) -> Estimates:
        goals, sparse, ranges = self._goals, self._sparse, np.zeros((3, 2))
        for kind, reward in [(1, goals.hit), (0 if sparse else 1, goals.miss)] if goals else ():
            ranges[kind] = min(ranges[kind, 0], reward), max(ranges[kind, 1], reward)
        return Estimates(
            (sparse.hit - sparse.miss) / 1000 if sparse else 0.0,
            0.5 if goals and goals.ends_at_goal else 0.0,
            bool(goals and goals.terminated),
            *(ranges, np.zeros(3), np.zeros((2, envs))),
        )

    def describe(self, old: Estimates, played: Played) -> tuple[Estimates, dict[str, Tensor]]:
        """Takes in real steps, and returns the columns that relabelling them needs."""
        reward, terminated, is_step = played.reward, played.terminated, played.is_step
        sums = jnp.stack([is_step.sum(), reward.sum(), (reward**2).sum()])
        is_early = (old.sums[0] < STEPS_FOR_SCALE) | (old.sums[2] == 0)
        new = old._replace(sums=old.sums + is_early * sums)
        if self._goals is None:
            return new.noting(reward, jnp.zeros_like(is_step), terminated), {}

        # Where a goal changes, some envs show the new one at once and others a step late.
        achieved, shown = played.next_observation.achieved_goal, played.observation.desired_goal
        shown_next = played.next_observation.desired_goal
        rewards = [self._ask("compute_reward", achieved, goal) for goal in (shown, shown_next)]
        late = _agree(rewards[1], reward) & ~_agree(rewards[0], reward)
        desired = jnp.where(late[..., None], shown_next, shown)
        goal_reward = jnp.where(late, *rewards[::-1]) * is_step

        if self._sparse:
            baseline = jnp.full_like(reward, self._sparse.miss)
        else:
            baseline = self._ask("compute_reward", achieved, achieved)
        met = is_step & (goal_reward - baseline >= old.least_margin)
        if not self._sparse:  # A dense reward's threshold follows the env's word, if it gives any.
            met = jnp.where(jnp.isnan(played.success), met, played.success == 1)
            margins = jnp.where(played.success == 1, goal_reward - baseline, jnp.inf)
            new = new._replace(least_margin=jnp.minimum(old.least_margin, margins.min()))
        ended_by_goal = met
        if self._goals.terminated:
            ended = is_step & (self._ask("compute_terminated", achieved, desired) > 0)
            new = new._replace(is_trusted=old.is_trusted & ~(ended & ~terminated).any())
            ended_by_goal = jnp.where(new.is_trusted, ended, met)
        failed = terminated & ~ended_by_goal

        # reward() may pay for an ending: for a crash at the goal, or else for the goal alone.
        extra = reward - goal_reward
        sizes = jnp.maximum(jnp.stack([-extra, extra], axis=1) * ~terminated[:, None], 0)
        earlier = running_maximum(sizes, played.episode_start[:, None], old.extras)
        is_usual = (-2 * earlier[:, 0] <= extra) & (extra <= 2 * earlier[:, 1])
        is_paid = terminated & ~failed & ~_agree(reward, goal_reward) & ~is_usual
        is_crash = (extra < 0) & (reward < self._sparse.miss if self._sparse else True)
        failed |= is_paid & is_crash
        goal_reward += (is_paid & ~is_crash) * extra

        endings = old.endings + (jnp.where(terminated, 1, -1) * (met & ~failed)).sum()
        new = new._replace(endings=endings, extras=earlier[-1]).noting(reward, met, failed)
        return new, {"goal_reward": goal_reward, "baseline": baseline, "failed": failed}

    def relabel(
        self, known: Estimates, achieved: Tensor, goals: Tensor, real: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Under new goals: each step's reward, whether it ends, and whether it meets its goal."""
        assert self._goals
        goal_reward = self._ask("compute_reward", achieved, goals)
        met = goal_reward - real["baseline"] >= known.least_margin
        ends = met & (real["terminated"] | (known.endings > 0))
        if self._goals.terminated:
            declared = self._ask("compute_terminated", achieved, goals) > 0
            ends = jnp.where(known.is_trusted, declared, ends)
        return (real["reward"] - real["goal_reward"]) + goal_reward, real["failed"] | ends, met

    def value_scale(self, known: Estimates, gamma: float) -> ValueScale:
        """Bounds on any discounted return, whenever the episode may end."""
        ends_at_goal, sparse = known.endings > 0, self._sparse
        repeats = jnp.array([True, ~ends_at_goal, False])  # The others pay once.
        ranges = known.ranges / jnp.where(repeats, 1 - gamma, 1)[:, None]
        if sparse:
            if_it_ends = abs(sparse.hit * (1 - gamma) - sparse.miss)
            unit = jnp.where(ends_at_goal, if_it_ends, sparse.hit - sparse.miss)
        else:
            _, mean, square = known.sums / jnp.maximum(1, known.sums[0])
            unit = jnp.maximum(jnp.sqrt(jnp.maximum(0, square - mean**2)), jnp.abs(mean) / 5)
        return ValueScale._make((ranges.min(), ranges.max(), jnp.where(unit > 0, unit, 1)))

    def _ask(self, name: str, achieved: Tensor, desired: Tensor) -> Tensor:
        def one(achieved: Tensor, desired: Tensor) -> Tensor:
            return self._env.goal_function(name, achieved, desired, {})

        rows = (goals.reshape(-1, goals.shape[-1]) for goals in (achieved, desired))
        return jax.vmap(one)(*rows).reshape(achieved.shape[:-1])
