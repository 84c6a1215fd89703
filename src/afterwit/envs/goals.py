"""What a goal env would pay for any pair of goals, and the scales that its reward implies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from afterwit.core import seeds
from afterwit.core.errors import InputError, describe
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Observation
from afterwit.envs.make import Env
from afterwit.envs.vector import reset_safely

_PROBE_EPISODES = 8
_SHIFTS = 2.0 ** np.arange(-20, 21)  # Tried in turn, to bracket the edge of a goal.


class Goals:
    """Asks an env that is never trained on, so relabelling cannot disturb a running episode."""

    def __init__(self, env: Env, seed: int, notices: list[str]) -> None:
        spaces = Spaces.of(env)
        self._notices = notices
        self._differs = False
        self._shape = spaces.goal_shape or ()
        self._dtype = env.observation_space["desired_goal"].dtype  # type: ignore[index]
        self._compute_reward = _method(env, "compute_reward")
        if self._compute_reward is None:
            raise InputError(
                "Hindsight needs the env's compute_reward(achieved_goal, desired_goal, info), "
                "and this env has none."
            )
        _, achieved, desired = _starts(env, spaces, seed)
        # Misses and hits, and more rows than a goal has numbers, so that a wrong axis shows.
        copies = 1 + spaces.goal_width // len(desired)
        pairs = np.tile(np.r_[achieved, desired], (copies, 1)), np.tile(desired, (2 * copies, 1))
        rewards = self._row_by_row(*pairs)
        self._reward = self._fastest_that_agrees(*pairs, rewards)
        self.hit = float(rewards[len(desired)])
        self.miss = self.hit  # Stays so unless the reward is sparse.
        # For a sparse reward, how far each number of a goal may be off; infinite if it is ignored.
        self.tolerance = self._probe_tolerance(desired[0], set(rewards.tolist()))
        ends = _method(env, "compute_terminated")
        goal = self._as_goals(desired[0])
        try:
            self.declares_an_end = bool(ends and np.all(ends(goal, goal, {})))
        except Exception:  # Such as the base class's NotImplementedError. Real episodes will tell.
            self.declares_an_end = False

    def reward(self, achieved: Array, desired: Array) -> Array:
        """One reward for each row of flat goals."""
        return self._reward(achieved, desired)

    def compare(self, step_rewards: Array, goal_rewards: Array) -> None:
        """Tells the user, once, if real steps pay something else than `reward` says."""
        if not self._differs and not np.allclose(step_rewards, goal_rewards, atol=1e-5):
            self._differs = True
            self._notices.append(
                "step() and compute_reward() give different rewards. Hindsight keeps the "
                "difference as a part that no goal changes; if a wrapper rescales rewards or "
                "goals, give it its own compute_reward."
            )

    def _as_goals(self, flat: Array) -> Array:
        shaped = flat.reshape(*flat.shape[:-1], *self._shape)
        return shaped if self._dtype.kind == "f" else shaped.astype(self._dtype)

    def _row_by_row(self, achieved: Array, desired: Array) -> Array:
        rows = zip(self._as_goals(achieved), self._as_goals(desired), strict=True)
        try:
            rewards = [np.asarray(self._compute_reward(*row, {}), float).item() for row in rows]
            return np.array(rewards, dtype=np.float32)
        except Exception as error:
            raise InputError(
                "Hindsight needs a compute_reward that gives one number from two goals and an "
                f"empty info, but it failed ({describe(error)})."
            ) from error

    def _fastest_that_agrees(
        self, achieved: Array, desired: Array, expected: Array
    ) -> Callable[[Array, Array], Array]:
        def at_once(achieved: Array, desired: Array) -> Array:
            goals = self._as_goals(achieved), self._as_goals(desired)
            return np.asarray(self._compute_reward(*goals, {}), dtype=np.float32)

        try:
            rewards = at_once(achieved, desired)
            if rewards.shape == expected.shape and np.allclose(rewards, expected, atol=1e-6):
                return at_once
        except Exception:  # Written for one row at a time.
            pass
        self._notices.append(
            "compute_reward() does not give the same rewards for a batch as for single goals, "
            "so it is called row by row, which is slow."
        )
        return self._row_by_row

    def _probe_tolerance(self, goal: Array, rewards_seen: set[float]) -> Array | None:
        """Moves the achieved goal away, one number at a time, until the reward drops."""
        if self._dtype.kind != "f":
            return None

        def reward_at(shifts: Array) -> Array:
            return self.reward(goal + np.diag(shifts), np.tile(goal, (len(goal), 1)))

        with np.errstate(all="ignore"):
            rewards = np.array([reward_at(np.full(len(goal), shift)) for shift in _SHIFTS])
        levels = rewards_seen | set(rewards[np.isfinite(rewards)].tolist())
        missed = rewards < self.hit
        if len(levels) != 2 or not missed.any() or missed[0].any():
            return None
        self.miss = min(levels)
        outside = _SHIFTS[missed.argmax(axis=0)]
        inside = outside / 2
        for _ in range(20):
            middle = (inside + outside) / 2
            hit = reward_at(middle) == self.hit
            inside, outside = np.where(hit, middle, inside), np.where(hit, outside, middle)
        return np.where(missed.any(axis=0), inside, np.inf).astype(np.float32)


def _method(env: Env, name: str) -> Any:
    """Gymnasium's wrappers forward nothing; this finds the outermost that has the method."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def _starts(env: Env, spaces: Spaces, seed: int) -> Observation:
    numbers = (seeds.env_seed(seed, seeds.Use.PROBE, n) for n in range(_PROBE_EPISODES))
    starts = Observation.stack([reset_safely(env, spaces, number) for number in numbers])
    if not starts.is_finite().any():
        raise InputError("The env's reset gives NaN, infinity or a MuJoCo error every time.")
    return starts.at(starts.is_finite())
