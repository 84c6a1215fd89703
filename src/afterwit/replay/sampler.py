"""Storing episodes, and drawing whole arrays of transitions from them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.core import files
from afterwit.core.settings import Settings, setting
from afterwit.core.steps import Array, Batch, Observation, Steps, ValueScale
from afterwit.envs.goal_functions import Rows
from afterwit.envs.goals import Goals
from afterwit.replay.buffer import Buffer, RowSet
from afterwit.replay.episodes import LONGEST_PIECE, EpisodeAssembler
from afterwit.replay.hindsight import Hindsight, HindsightSettings
from afterwit.replay.movement import Movement, MovementSettings
from afterwit.replay.outcomes import Outcomes
from afterwit.replay.priorities import Priorities, PrioritySettings

_FOR_RELABELLING = ("reward", "goal_reward", "baseline", "terminated", "failed")


@dataclasses.dataclass(frozen=True)
class ReplaySettings:
    buffer_size: int = setting(
        1_000_000,
        "Observations kept; an episode takes one more than it has steps.",
        above=LONGEST_PIECE,
    )
    gamma: float | None = setting(
        None, "The discount; auto follows the env's time limit.", least=0, below=1
    )
    horizon_share: float = setting(
        0.4, "For an automatic gamma, 1 / (1 - gamma) as a share of the time limit.", above=0
    )
    n_step: int = setting(2, "Real rewards in a return before it bootstraps.", least=1, most=100)
    reward_scale: float = setting(1.0, "Factor on the rewards that the learner sees.", above=0)


RECORDS = (ReplaySettings, HindsightSettings, MovementSettings, PrioritySettings)


class Replay:
    """Draws batches of n-step transitions, at a cost that does not grow with the buffer."""

    def __init__(
        self,
        settings: Settings,
        like: Observation,  # One observation, as it is stored.
        action_width: int,
        goals: Goals | None,  # None if nothing is relabelled or shaped.
        frames: int = 1,  # The latest observations that a batch joins, oldest first.
    ) -> None:
        own = settings[ReplaySettings]
        assert own.gamma is not None, "an automatic discount is resolved with the env"
        self._gamma, self._n_step = own.gamma, own.n_step
        self._frames, self._reward_scale = frames, own.reward_scale
        self._like, self._action_width = like, action_width
        self.needs_info = bool(goals and goals.reads_info)
        goal_type = goals.space.dtype if goals and goals.space.dtype.itemsize == 1 else np.float32
        columns: dict[str, tuple[tuple[int, ...], Any]] = {
            "state": (like.state.shape, np.float32),
            "achieved_goal": (like.achieved_goal.shape, goal_type),
            "desired_goal": (like.desired_goal.shape, goal_type),
            "pixels": (like.pixels.shape, np.uint8),
            "action": ((action_width,), np.float32),
            "reward": ((), np.float32),
            "terminated": ((), np.bool_),
            "steps_before": ((), np.int16),
            "steps_left": ((), np.int16),  # 0 on the row of an episode's last observation.
        }
        if goals:
            columns |= {
                "goal_reward": ((), np.float32),  # The part of the reward that a new goal replaces.
                "baseline": ((), np.float32),
                "failed": ((), np.bool_),  # It ends the episode under any goal.
            }
        if self.needs_info:
            columns["info"] = ((), object)
        tolerance = goals.tolerance if goals else None
        movement = settings.get(MovementSettings) if tolerance is not None else None
        if frames > 1:
            columns["frames_before"] = ((), np.uint8)
        if movement:
            columns |= {"moved": ((), np.bool_), "cell": ((), np.uint16)}
        self.buffer = buffer = Buffer(own.buffer_size, columns)

        self._steps = RowSet(buffer)
        self._assembler = EpisodeAssembler(context=frames - 1)
        self.outcomes = Outcomes(goals)
        shape = goals.space.shape if goals else ()
        self.hindsight = Hindsight(
            settings[HindsightSettings], buffer, self._steps, shape, tolerance
        )
        self._movement = self._priorities = None
        if movement and tolerance is not None:
            self._movement = Movement(movement, buffer, tolerance)
        if settings[PrioritySettings].prioritised_replay:
            self._priorities = Priorities(settings[PrioritySettings], buffer)

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, steps: Steps) -> None:
        for piece, context in self._assembler.add(steps):
            columns = self._columns(piece.at(slice(context, None)))
            if context:  # Rows that are no steps, and hold the frames before the first that is.
                earlier = {
                    n: np.zeros_like(v, shape=(context, *v.shape[1:])) for n, v in columns.items()
                }
                earlier |= piece.observation.at(slice(context))._asdict()
                columns = {n: np.concatenate([earlier[n], v]) for n, v in columns.items()}
            columns["frames_before"] = np.arange(len(piece.reward) + 1).clip(max=self._frames - 1)
            self._index(self.buffer.append(columns))

    def abandon_episodes(self) -> None:
        self._assembler.abandon()

    def blank(self, updates: int, batch_size: int) -> Batch:
        """Of the shapes and types that `sample` gives."""

        def zeros(*shape: int, dtype: Any = np.float32) -> Array:
            return np.zeros((updates, batch_size, *shape), dtype)

        seen = Observation(*(zeros(self._frames * p.size, dtype=p.dtype) for p in self._like))
        action, change = zeros(self._action_width), zeros(self._like.state.size)
        return Batch(
            seen, action, zeros(), zeros(), seen, change, zeros() if self._priorities else None
        )

    def sample(
        self, rng: np.random.Generator, updates: int, batch_size: int, progress: float
    ) -> tuple[Batch, Array]:
        """Batches, and the rows that they start from."""
        weights = None
        if self._priorities:
            drawn, weights = self._priorities.draw(rng, updates * batch_size, progress)
        else:
            drawn = self._steps.draw(rng, updates * batch_size)
        rows = self._movement.focus(rng, drawn) if self._movement else drawn
        batch = self.transitions(rows, *self.hindsight.choose_goals(rng, rows))
        if weights is not None:
            batch = batch._replace(weight=np.where(rows == drawn, weights, 1))

        def split(values: Any) -> Any:
            if isinstance(values, Observation):
                return Observation(*map(split, values))
            return (
                None if values is None else values.reshape(updates, batch_size, *values.shape[1:])
            )

        return Batch._make(map(split, batch)), split(rows)

    def reprioritise(self, rows: Array, errors: Array) -> None:
        assert self._priorities is not None
        self._priorities.update(rows.ravel(), errors.ravel())

    def transitions(self, rows: Array, goals: Array, relabelled: Array) -> Batch:
        """Up to n steps from each row; the relabelled ones as if they had pursued `goals`."""
        take = self.buffer.take
        last_rows = rows + take("steps_left", rows)
        total, discount = np.zeros(len(rows), "f4"), np.ones(len(rows), "f4")
        reached = rows.copy()
        for _ in range(self._n_step):
            going = (reached < last_rows) & (discount > 0)
            step = np.where(going, reached, rows)
            pursued = np.where(relabelled[:, None], goals, self.buffer.floats("desired_goal", step))
            reward, terminated = self._outcome(step, pursued, np.flatnonzero(relabelled & going))
            total += going * discount * reward
            discount = np.where(going, discount * self._gamma * ~terminated, discount)
            reached += going

        real_goals = self.buffer.floats("desired_goal", reached)
        first = self._observation(rows, goals)
        last = self._observation(reached, np.where(relabelled[:, None], goals, real_goals))
        change = take("state", rows + 1) - take("state", rows)
        return Batch(
            first, take("action", rows), total * self._reward_scale, discount, last, change
        )

    def value_scale(self) -> ValueScale:
        scale = self.outcomes.value_scale(self._gamma)
        return ValueScale(*(self._reward_scale * value for value in scale))

    def state(self) -> dict[str, Array]:
        """All but the buffer's rows."""
        states = (files.prefixed(name, part.state()) for name, part in self._parts().items())
        return {name: values for state in states for name, values in state.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        """Call once the buffer has its rows back."""
        self._index(np.arange(self.buffer.start, self.buffer.end))
        for name, part in self._parts().items():
            part.restore(files.group(state, name))

    def _parts(self) -> dict[str, Any]:
        parts = {
            "outcomes": self.outcomes,
            "movement": self._movement,
            "priorities": self._priorities,
            "unfinished": self._assembler,
        }
        return {name: part for name, part in parts.items() if part}

    def _observation(self, rows: Array, goals: Array) -> Observation:
        take, floats = self.buffer.take, self.buffer.floats
        if self._frames > 1:
            is_real = (goals == floats("desired_goal", rows)).all(axis=1)[:, None, None]
            reach = np.minimum(take("frames_before", rows), rows - self.buffer.start)
            rows = rows[:, None] - np.minimum(np.arange(self._frames)[::-1], reach[:, None])
            goals = np.where(is_real, floats("desired_goal", rows), goals[:, None])
        parts = take("state", rows), floats("achieved_goal", rows), goals, take("pixels", rows)
        return Observation(*(p.reshape(len(rows), self._frames * p.shape[-1]) for p in parts))

    def _outcome(self, rows: Array, goals: Array, new: Array) -> tuple[Array, Array]:
        """The learner's reward for single steps, and whether they end. `new` are relabelled."""
        take = self.buffer.take
        reward, terminated = take("reward", rows), take("terminated", rows)
        met = np.zeros(len(rows), dtype=bool)
        if self._movement:
            met = self.outcomes.is_met(take("goal_reward", rows), take("baseline", rows))
        if len(new):
            chosen = rows[new]
            infos = take("info", chosen) if self.needs_info else np.full(len(new), None)
            asked = Rows(self.buffer.floats("achieved_goal", chosen + 1), goals.take(new, 0), infos)
            real = {name: take(name, chosen) for name in _FOR_RELABELLING}
            reward[new], terminated[new], met[new] = self.outcomes.relabel(asked, real)
        if self._movement:
            bonus = (
                self._movement.bonus(rows, goals) * self.outcomes.value_scale(self._gamma).step_cost
            )
            reward = reward + bonus.astype(np.float32) * ~met
        return reward, terminated

    def _columns(self, episode: Steps) -> dict[str, Array]:
        length = len(episode.reward)
        pairs = zip(episode.observation, episode.next_observation, strict=True)
        observations = Observation(*(np.concatenate([now, then[-1:]]) for now, then in pairs))
        per_step = {n: getattr(episode, n) for n in ("action", "reward", "terminated", "info")}
        per_step |= self.outcomes.describe(episode)
        if self._movement:
            per_step |= self._movement.describe(
                observations.achieved_goal, observations.desired_goal
            )
        return {
            **observations._asdict(),
            **{name: np.concatenate([v, np.zeros_like(v[:1])]) for name, v in per_step.items()},
            "steps_before": np.arange(length + 1),
            "steps_left": np.arange(length, -1, -1),
        }

    def _index(self, rows: Array) -> None:
        rows = rows[rows >= self.buffer.start]
        is_step = self.buffer.take("steps_left", rows) > 0
        self._steps.add(rows[is_step])
        if self._movement:
            self._movement.index(rows)
        if self._priorities:
            self._priorities.add(rows, is_step)
