"""The traced form of replay/buffer.py and algorithms/her.py: n-step returns and hindsight."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from afterwit.algorithms.her import HindsightSettings
from afterwit.core.settings import Settings
from afterwit.core.steps import Batch, Observation
from afterwit.drivers.compiled.outcomes import Estimates, Outcomes
from afterwit.drivers.compiled.storage import Storage, below
from afterwit.maths.moments import Tensor
from afterwit.replay.buffer import ReplaySettings

_REAL = ("reward", "goal_reward", "baseline", "terminated", "failed")


class Sampler:
    """Lives for one traced draw. `estimates` takes in the rewards that relabelling meets."""

    draws_per_row = 3

    def __init__(
        self, settings: Settings, storage: Storage, outcomes: Outcomes, estimates: Estimates
    ) -> None:
        self.settings, self.storage, self.take = settings, storage, storage.take
        self.outcomes, self.estimates = outcomes, estimates
        self.gamma: Tensor = settings[ReplaySettings].gamma

    def sample(self, key: Tensor, count: int) -> Batch:
        own = self.settings[HindsightSettings]
        # All at once, because each call for random numbers takes long to compile.
        self._bits = iter(jax.random.bits(key, (self.draws_per_row, count), "u4"))
        rows = self.draw()
        if "goal_reward" not in self.storage.columns:
            return self.n_step(rows, self.stored_outcome)
        if own.hindsight == "none":
            return self.transitions(rows, self.take("desired_goal", rows), jnp.zeros(count, bool))
        relabelled = self.uniform() * (1 + own.hindsight_ratio) >= 1
        return self.transitions(rows, self.new_goals(rows), relabelled)

    def bits(self) -> Tensor:
        return next(self._bits)

    def uniform(self) -> Tensor:
        return (self.bits() >> 8).astype("f4") / 2**24

    def draw(self) -> Tensor:
        return self.storage.draw("is_step", self.bits())

    def new_goals(self, rows: Tensor) -> Tensor:
        """The strategies of the paper's section 4.5."""
        storage, left, bits = self.storage, self.storage.steps_left(rows), self.bits()
        match self.settings[HindsightSettings].hindsight:
            case "future":
                steps = rows + storage.envs * below(bits, left)
            case "final":
                steps = rows + storage.envs * (left - 1)
            case "episode":
                before = storage.steps_before(rows)
                steps = rows + storage.envs * (below(bits, before + left) - before)
            case _:
                steps = storage.draw("is_step", bits)
        return self.take("next_achieved_goal", steps)

    def transitions(self, rows: Tensor, goals: Tensor, relabelled: Tensor) -> Batch:
        """The transitions from `rows`; the `relabelled` ones as if they had pursued `goals`."""

        def with_goals(seen: Observation) -> Observation:
            desired: Tensor = jnp.where(relabelled[:, None], goals, seen.desired_goal)
            return seen._replace(desired_goal=desired)

        batch = self.n_step(rows, lambda steps: self.outcome(steps, goals, relabelled)[:2])
        return batch._replace(
            observation=with_goals(batch.observation),
            next_observation=with_goals(batch.next_observation),
        )

    def outcome(self, rows: Tensor, goals: Tensor, relabelled: Tensor) -> tuple[Tensor, ...]:
        """For single steps: r(s, a, g), whether the episode ends, and whether g is met."""
        real, known = {name: self.take(name, rows) for name in _REAL}, self.estimates
        new = self.outcomes.relabel(known, self.take("next_achieved_goal", rows), goals, real)
        self.estimates = known.noting(new[0] * relabelled, new[2], real["failed"])
        was_met = real["goal_reward"] - real["baseline"] >= known.least_margin
        old = real["reward"], real["terminated"], was_met
        return tuple(jnp.where(relabelled, *both) for both in zip(new, old, strict=True))

    def stored_outcome(self, rows: Tensor) -> tuple[Tensor, ...]:
        return self.take("reward", rows), self.take("terminated", rows)

    def n_step(self, rows: Tensor, outcome: Callable[[Tensor], tuple[Tensor, ...]]) -> Batch:
        """Up to n steps from each row. `outcome` gives the rewards and terminations of steps."""
        own, left, last = self.settings[ReplaySettings], self.storage.steps_left(rows), rows
        total, discount = jnp.zeros(len(rows), "f4"), jnp.ones(len(rows), "f4")
        for step in range(own.n_step):
            going = (step < left) & (discount > 0)
            last = jnp.where(going, rows + step * self.storage.envs, last)
            reward, terminated = outcome(last)
            total += going * discount * reward
            discount = jnp.where(going, discount * self.gamma * ~terminated, discount)
        first, then = self.observation(rows), self.observation(last, "next_")
        parts: tuple[Tensor, ...] = self.take("action", rows), total * own.reward_scale, discount
        batch = Batch._make((first, *parts, then, None, None, None))
        if self.settings.values().get("prediction_weight"):
            return batch._replace(state_change=self.take("next_state", rows) - first.state)
        return batch

    def observation(self, rows: Tensor, prefix: str = "") -> Observation:
        return Observation._make(self.take(prefix + name, rows) for name in Observation._fields)
