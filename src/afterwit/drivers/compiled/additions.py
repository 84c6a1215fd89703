"""The traced form of additions/goal_choice.py and additions/movement.py, which give the reasons."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from afterwit.additions import goal_choice, movement
from afterwit.additions.features import FeatureSettings
from afterwit.core.settings import Settings
from afterwit.core.state import saved_as
from afterwit.drivers.compiled.collection import Played, running_maximum
from afterwit.drivers.compiled.sampler import Sampler
from afterwit.drivers.compiled.storage import below
from afterwit.maths.moments import Tensor


@saved_as(
    episodes="episodes",
    recent="recent",
    visits="visits",
    goal_range="range",
    speed="speed",
    has_moved="has_moved",
)
class Moves(NamedTuple):
    episodes: Tensor
    recent: Tensor  # Whether each recent episode had a move. A ring.
    visits: Tensor
    goal_range: Tensor  # Of real goals.
    speed: Tensor  # Of each env's achieved goal, in its last step.
    has_moved: Tensor  # In each env's episode so far.

    @staticmethod
    def first(envs: int, goal_width: int) -> "Moves":
        tables = np.zeros(movement.RECENT_EPISODES, bool), np.zeros(movement.CELLS, "i4")
        nothing = np.array([[np.inf], [-np.inf]]) * np.ones(goal_width)
        return Moves(0, *tables, nothing, np.zeros(envs), np.zeros(envs, bool))

    def after(
        self, played: Played, length: Tensor, tolerance: Tensor, settings: Settings
    ) -> tuple["Moves", dict[str, Tensor]]:
        """Takes in the first `length` steps, and returns the columns that sampling needs."""
        now, then, is_step = played.observation, played.next_observation, played.is_step
        own, geometry = settings[movement.MovementSettings], settings[FeatureSettings].geometry
        changes = geometry.offset(now.achieved_goal, then.achieved_goal)
        speed = jnp.linalg.norm(changes / tolerance, axis=-1)
        earlier = jnp.concatenate([self.speed[None], speed[:-1]]) * ~played.episode_start
        moved = is_step & ((speed if own.count_coasting else speed - earlier) > movement.LEAST_MOVE)
        moved &= played.index >= own.settling_steps

        has_moved = running_maximum(moved, played.episode_start, self.has_moved)
        size = len(self.recent)
        numbers = self.episodes + played.ended.cumsum().reshape(is_step.shape)
        is_recent = played.ended & (numbers > numbers[-1, -1] - size)
        places = jnp.where(is_recent, (numbers - 1) % size, size)
        recent = self.recent.at[places].set(has_moved, mode="drop")

        goals, is_real = jnp.stack([now.desired_goal, then.desired_goal]), is_step[..., None]
        low = jnp.minimum(self.goal_range[0], jnp.where(is_real, goals, jnp.inf).min((0, 1, 2)))
        high = jnp.maximum(self.goal_range[1], jnp.where(is_real, goals, -jnp.inf).max((0, 1, 2)))
        achieved, margin = then.achieved_goal, tolerance / 2
        inside = ((achieved > low - margin) & (achieved < high + margin)).all(-1)
        cells = jnp.where(moved & inside, movement.cells_of(achieved / tolerance), 0)
        visits = self.visits.at[cells].add(cells > 0)
        carried = jnp.stack([low, high]), speed[length - 1], has_moved[-1]
        return Moves(numbers[-1, -1], recent, visits, *carried), {"moved": moved, "cell": cells}


class RecipeSampler(Sampler):
    """`tolerance` is None unless the reward is sparse, and `moves` unless an addition needs it."""

    def __init__(self, *arguments: Any, tolerance: Tensor, moves: Moves | None) -> None:
        super().__init__(*arguments)
        self._tolerance, self._moves = tolerance, moves
        self._geometry = self.settings[FeatureSettings].geometry
        self._mix = mix = self.settings[goal_choice.GoalMixSettings]
        self._mixes = bool(mix.real_goal_share or mix.swap_met_goals or mix.goal_jitter)
        self.draws_per_row += 6 * self._mixes + (3 + movement.CANDIDATES) * (moves is not None)

    def new_goals(self, rows: Tensor) -> Tensor:
        own, tolerance, goals = self._mix, self._tolerance, super().new_goals(rows)
        if not self._mixes:
            return goals
        swap = self.uniform() < own.real_goal_share
        if tolerance is not None and own.swap_met_goals:
            offset = self._geometry.offset(self.take("achieved_goal", rows), goals) / tolerance
            met = (offset**2).sum(1) < goal_choice.ALREADY_THERE**2
            swap |= met & (self.uniform() < own.swap_met_goals)
        if tolerance is not None and own.goal_jitter:
            end, start = self._real_goals(), self._real_goals()
            line = self._geometry.offset(start, end) * np.isfinite(tolerance)
            length = jnp.linalg.norm(line / tolerance, axis=1, keepdims=True).clip(min=1e-6)
            jitter = line / length * own.goal_jitter * self.uniform()[:, None]
            goals = self._geometry.shifted(goals, jitter)
        return jnp.where(swap[:, None], self._real_goals(), goals)

    def draw(self) -> Tensor:
        """Replaces a share of the rows with steps that lead up to a move, favouring novel ones."""
        if self._moves is None:
            return super().draw()
        own, storage = self.settings[movement.MovementSettings], self.storage
        if own.novelty_bonus:
            bits = jnp.concatenate([self.bits() for _ in range(movement.CANDIDATES)])
            candidates = storage.draw("moved", bits)
            sums = (self._novelty(candidates) + movement.LEAST_ODDS).cumsum()
            moves = candidates[jnp.searchsorted(sums, self.uniform() * sums[-1])]
        else:
            moves = storage.draw("moved", self.bits())
        earlier = jnp.minimum(storage.steps_before(moves) + 1, movement.LEAD_UP)
        chosen = (self.uniform() < own.movement_share) & (storage.size("moved") > 0)
        return jnp.where(chosen, moves - storage.envs * below(self.bits(), earlier), super().draw())

    def _real_goals(self) -> Tensor:
        return self.take("desired_goal", super().draw())

    def outcome(self, rows: Tensor, goals: Tensor, relabelled: Tensor) -> tuple[Tensor, ...]:
        reward, terminated, met = super().outcome(rows, goals, relabelled)
        if self._moves is not None:
            goals = jnp.where(relabelled[:, None], goals, self.take("desired_goal", rows))
            unit = self.outcomes.value_scale(self.estimates, self.gamma).unit
            reward += self.bonus(self._moves, rows, goals) * unit * ~met
        return reward, terminated, met

    def bonus(self, moves: Moves, rows: Tensor, goals: Tensor) -> Tensor:
        """What each step earns if it misses its goal, as a share of what the miss costs."""
        own = self.settings[movement.MovementSettings]
        share = moves.recent.sum() / moves.episodes.clip(1, len(moves.recent))
        fade = _falling(share, movement.FULL_BONUS_BELOW, movement.NO_BONUS_ABOVE)
        bonus = own.movement_bonus * fade * self.take("moved", rows)
        if own.novelty_bonus:
            bonus += own.novelty_bonus * self._novelty(rows)
        achieved = self.take("next_achieved_goal", rows)
        if own.closeness_bonus:
            offset = self._geometry.offset(achieved, goals)
            bonus += own.closeness_bonus * movement.closeness(offset / self._tolerance)
        if own.approach_bonus and own.approach_from:
            seen = jnp.hstack([self.take("next_state", rows), achieved])
            tip, target = (seen[:, list(part)] for part in (own.approach_from, own.approach_to))
            offset = (tip - target if own.approach_to else tip) / self._tolerance.min()
            weight = fade * _falling(moves.episodes, *movement.GIVING_UP)
            bonus += own.approach_bonus * weight * movement.closeness(offset)
        return bonus.clip(max=1)

    def _novelty(self, rows: Tensor) -> Tensor:
        assert self._moves
        cells = self.take("cell", rows)
        return (cells > 0) / jnp.sqrt(1 + self._moves.visits[cells] / movement.FAMILIAR)


def _falling(value: Tensor, start: float, end: float) -> Tensor:
    """From 1 at `start` to 0 at `end`."""
    return ((end - value) / (end - start)).clip(0, 1)
