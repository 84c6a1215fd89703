"""Replay with hindsight (Andrychowicz et al., arXiv 1707.01495), sampled as whole arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

import numpy as np

from afterwit.core import files
from afterwit.core.settings import setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Batch, Observation, Steps, ValueScale
from afterwit.envs.goals import Goals
from afterwit.replay.buffer import Buffer, RowSet
from afterwit.replay.episodes import LONGEST_PIECE, EpisodeAssembler
from afterwit.replay.movement import Movement, MovementSettings
from afterwit.replay.outcomes import Outcomes

_ALREADY_THERE = 1 / 5  # Of the tolerance.


@dataclasses.dataclass(frozen=True)
class ReplaySettings:
    buffer_size: int = setting(
        1_000_000,
        "Observations kept; an episode takes one more than it has steps.",
        above=LONGEST_PIECE,
    )
    gamma: float | None = setting(
        0.95, "The discount; auto is 1 - 1/T for a time limit of T steps.", least=0, below=1
    )
    n_step: int = setting(2, "Real rewards in a return before it bootstraps.", least=1, most=100)
    hindsight: Literal["future", "none"] = setting(
        "future", "Where new goals come from: later in the same episode, or nowhere."
    )
    hindsight_ratio: float = setting(
        4.0, "Relabelled rows for each that keeps its goal; the paper's k.", least=0
    )
    real_goal_share: float = setting(
        0.2, "Share of new goals taken from those that the task has set.", least=0, most=1
    )
    swap_met_goals: float = setting(
        0.7,
        "Chance that a new goal which was met before the step gives way to a real goal.",
        least=0,
        most=1,
    )
    goal_jitter: float = setting(
        1.0,
        "How far a new goal may be shifted, in tolerances, to teach where a goal ends.",
        least=0,
    )

    def idle(self) -> dict[str, str]:
        names = ("hindsight_ratio", "real_goal_share", "swap_met_goals", "goal_jitter")
        return dict.fromkeys(names, "hindsight is none") if self.hindsight == "none" else {}


class Replay:
    """Stores episodes and draws batches of n-step transitions, at a cost that does not grow."""

    def __init__(
        self,
        settings: ReplaySettings,
        movement: MovementSettings,
        spaces: Spaces,
        goals: Goals | None,  # None if nothing is relabelled or shaped.
    ) -> None:
        assert settings.gamma is not None, "an automatic discount is resolved with the env"
        self._settings, self._gamma, self._goals = settings, settings.gamma, goals
        self.buffer = Buffer(
            settings.buffer_size,
            {
                "state": ((spaces.state_width,), np.float32),
                "achieved_goal": ((spaces.goal_width,), np.float32),
                "desired_goal": ((spaces.goal_width,), np.float32),
                "action": ((spaces.action_width,), np.float32),
                "reward": ((), np.float32),
                "goal_reward": ((), np.float32),  # The part that compute_reward accounts for.
                "terminated": ((), np.bool_),
                "steps_before": ((), np.int16),
                "steps_left": ((), np.int16),  # 0 on the row of an episode's last observation.
                "moved": ((), np.bool_),
                "cell": ((), np.uint16),
            },
        )
        self._steps = RowSet(self.buffer)
        self._assembler = EpisodeAssembler()
        self._outcomes = Outcomes(goals)
        self._tolerance = goals.tolerance if goals else None
        self._movement = None
        if self._tolerance is not None:
            self._movement = Movement(movement, self.buffer, self._tolerance)

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, steps: Steps) -> None:
        for episode in self._assembler.add(steps):
            self._index(self.buffer.append(self._columns(episode)))

    def sample(self, rng: np.random.Generator, updates: int, batch_size: int) -> Batch:
        rows = self._steps.draw(rng, updates * batch_size)
        if self._movement:
            rows = self._movement.focus(rng, rows)
        batch = self.transitions(rows, *self.choose_goals(rng, rows))

        def split(values: Array) -> Array:
            return values.reshape(updates, batch_size, *values.shape[1:])

        fields = (Observation(*map(split, f)) if isinstance(f, tuple) else split(f) for f in batch)
        return Batch._make(fields)

    def choose_goals(self, rng: np.random.Generator, rows: Array) -> tuple[Array, Array]:
        """A goal for each row, and whether it is a new one."""
        settings, take = self._settings, self.buffer.take
        real = take("desired_goal", rows)
        if settings.hindsight == "none":
            return real, np.zeros(len(rows), dtype=bool)
        new = take("achieved_goal", rows + 1 + rng.integers(take("steps_left", rows)))
        swap = rng.random(len(rows)) < settings.real_goal_share
        if self._tolerance is not None and settings.swap_met_goals:
            offset = (new - take("achieved_goal", rows)) / self._tolerance
            met = np.einsum("ij,ij->i", offset, offset) < _ALREADY_THERE**2
            swap |= met & (rng.random(len(rows)) < settings.swap_met_goals)
        if self._tolerance is not None and settings.goal_jitter:
            # Along the line between two real goals, so only in directions in which goals vary.
            line = self._real_goals(rng, len(rows)) - self._real_goals(rng, len(rows))
            length = np.linalg.norm(line / self._tolerance, axis=1, keepdims=True).clip(min=1e-6)
            new += line / length * settings.goal_jitter * rng.random((len(rows), 1))
        new[swap] = self._real_goals(rng, swap.sum())
        relabelled = rng.random(len(rows)) * (1 + settings.hindsight_ratio) >= 1
        return np.where(relabelled[:, None], new, real), relabelled

    def transitions(self, rows: Array, goals: Array, relabelled: Array) -> Batch:
        """Up to n steps from each row; the relabelled ones as if they had pursued `goals`."""
        take = self.buffer.take
        last_rows = rows + take("steps_left", rows)
        total, discount = np.zeros(len(rows), "f4"), np.ones(len(rows), "f4")
        reached = rows.copy()
        for _ in range(self._settings.n_step):
            going = (reached < last_rows) & (discount > 0)
            step = np.where(going, reached, rows)
            reward, terminated = self._outcome(step, goals, relabelled)
            total += going * discount * reward
            discount = np.where(going, discount * self._gamma * ~terminated, discount)
            reached += going

        first = Observation(take("state", rows), take("achieved_goal", rows), goals)
        next_goals = np.where(relabelled[:, None], goals, take("desired_goal", reached))
        last = Observation(take("state", reached), take("achieved_goal", reached), next_goals)
        change = take("state", rows + 1) - first.state
        return Batch(first, take("action", rows), total, discount, last, change)

    def value_scale(self) -> ValueScale:
        return self._outcomes.value_scale(self._gamma)

    def state(self) -> dict[str, Array]:
        """All but the buffer's rows."""
        movement = self._movement.state() if self._movement else {}
        return files.prefixed("outcomes", self._outcomes.state()) | files.prefixed(
            "movement", movement
        )

    def restore(self, state: Mapping[str, Array]) -> None:
        """Call once the buffer has its rows back."""
        self._outcomes.restore(files.group(state, "outcomes"))
        if self._movement:
            self._movement.restore(files.group(state, "movement"))
        self._index(np.arange(self.buffer.start, self.buffer.end))

    def _real_goals(self, rng: np.random.Generator, count: int) -> Array:
        return self.buffer.take("desired_goal", self._steps.draw(rng, count))

    def _outcome(self, rows: Array, goals: Array, relabelled: Array) -> tuple[Array, Array]:
        """The learner's reward for single steps, and whether they end the episode."""
        take = self.buffer.take
        reward, terminated = take("reward", rows), take("terminated", rows)
        if self._goals is None:
            return reward, terminated
        goal_reward = new = take("goal_reward", rows)
        if relabelled.any():
            new = self._goals.reward(take("achieved_goal", rows + 1), goals)
            new = np.where(relabelled, new, goal_reward)
            reward = (reward - goal_reward) + new  # A crash penalty, say, holds under any goal.
            ended = self._outcomes.terminated(terminated, goal_reward, new)
            terminated = np.where(relabelled, ended, terminated)
            self._outcomes.note_rewards(reward, terminated)
        if self._movement:
            bonus = self._movement.bonus(rows) * self.value_scale().step_cost
            reward = reward + bonus.astype(np.float32) * ~self._outcomes.is_met(new)
        return reward, terminated

    def _columns(self, episode: Steps) -> dict[str, Array]:
        length = len(episode.reward)
        pairs = zip(episode.observation, episode.next_observation, strict=True)
        observations = Observation(*(np.concatenate([now, then[-1:]]) for now, then in pairs))
        _, achieved, desired = observations
        per_step = {
            "action": episode.action,
            "reward": episode.reward,
            "terminated": episode.terminated,
        }
        per_step |= dict.fromkeys(["goal_reward", "moved", "cell"], np.zeros(length))
        self._outcomes.note_rewards(episode.reward, episode.terminated)
        if self._goals:
            # Against the goal that the step pursued, which the next observation may have replaced.
            goal_reward = self._goals.reward(achieved[1:], desired[:-1])
            self._goals.compare(episode.reward, goal_reward)
            self._outcomes.note_real(goal_reward, episode.terminated, episode.success)
            per_step["goal_reward"] = goal_reward
        if self._movement:
            per_step |= self._movement.describe(achieved, desired)
        return {
            **observations._asdict(),
            **{name: np.concatenate([v, np.zeros_like(v[:1])]) for name, v in per_step.items()},
            "steps_before": np.arange(length + 1),
            "steps_left": np.arange(length, -1, -1),
        }

    def _index(self, rows: Array) -> None:
        self._steps.add(rows[self.buffer.take("steps_left", rows) > 0])
        if self._movement:
            self._movement.index(rows)
