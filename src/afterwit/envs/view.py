"""An env as a run sees it: with held, limited or late actions, a success flag and goals."""

import collections
import contextlib
import copy
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core import infos
from afterwit.core.errors import InputError
from afterwit.core.settings import whole_number
from afterwit.core.spaces import Spaces, single_spaces
from afterwit.core.spaces.actions import joined
from afterwit.core.spaces.goals import GOAL_KEYS, goal_shape
from afterwit.core.spaces.limits import ActionLimit, resting
from afterwit.core.spaces.parts import places
from afterwit.core.steps import Array
from afterwit.envs import names
from afterwit.envs.adapters import layers
from afterwit.envs.places import TIP, Places, by_key, span_of
from afterwit.envs.step_results import is_true, reward_of, success_of
from afterwit.goals.task import GoalTask

# Not action_repeat, which in Brax and Playground says that the env repeats by itself.
_DEFAULT_REPEAT = "default_action_repeat"
MOST_REPEATS = 10_000


@dataclasses.dataclass(frozen=True)
class View:
    action_repeat: int | None = 1  # None leaves it to the env.
    success_key: str | None = None
    places: Places | None = None
    # Whether a goal env pays the learner for the last step of an action, as compute_reward does.
    pays_last: bool = False
    observation_keys: tuple[str, ...] = ()
    limit: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # As `ActionLimit.of` takes.
    action_delay: int = 0
    control_rate: float | None = None
    data_parts: Mapping[str, Any] | None = None  # By which a policy from data alone knows them.

    def resolved(self, env: Any) -> "View":
        if self.action_repeat is not None:
            return self
        asks = isinstance(env, gym.Env) and env.has_wrapper_attr(_DEFAULT_REPEAT)
        repeat = env.get_wrapper_attr(_DEFAULT_REPEAT) if asks else 1
        return dataclasses.replace(
            self, action_repeat=whole_number(_DEFAULT_REPEAT, repeat, least=1)
        )

    @property
    def changes(self) -> str | None:
        """The setting that needs a wrapper, if any does."""
        used: dict[str, Any] = {
            "action_repeat": self.action_repeat != 1,
            "success_key": self.success_key,
        }
        used |= {"observation_keys": self.observation_keys, "action_delay": self.action_delay}
        used |= {"max_action_change": self.limit.get("max_action_change")}
        return next(filter(used.get, used), "declared goals" if self.places else None)

    def require_key(self, last: Mapping[str, Any]) -> None:
        """For an episode that has ended before the env ever gave its flag."""
        if key := self.success_key:
            known = ", ".join(map(str, last)) or "no keys"
            raise InputError(f"success_key is {key!r}, but an episode's last info has {known}.")

    def with_flag(self, info: Mapping[str, Any]) -> dict[str, Any]:
        if not (key := self.success_key):
            return dict(info)
        # NaN is left to whoever can tell whether the step blew up.
        is_nan = isinstance(flag := info.get(key), float | np.floating) and math.isnan(flag)
        return {**info, infos.SUCCESS_KEYS[0]: flag if is_nan else is_true(key, flag)}


class Viewed(gym.Wrapper[Any, Any, Any, Any]):
    """Its reward is the sum over the steps of an action, and its info counts the env's steps."""

    def __init__(self, env: gym.Env[Any, Any], view: View, time_limit: int | None) -> None:
        super().__init__(env)
        self.view, self.default_action_repeat = view, view.action_repeat or 1
        # The env may come from make_env, and so hold its actions already.
        inner = next((o.default_action_repeat for o in layers(env) if isinstance(o, Viewed)), 1)
        self.holds, rest = divmod(self.default_action_repeat, inner)
        if rest:
            raise InputError(f"action_repeat is {view.action_repeat}, but the env repeats {inner}.")
        if view.places:
            view.places.require_functions()
            self.observation_space = view.places.space(env.observation_space)
        self._picked = _picked(view.observation_keys, self.observation_space, env.observation_space)
        if self._picked:
            self.observation_space = names.pruned(self.observation_space, self._picked)
        if time_limit:
            self._max_episode_steps = math.ceil(time_limit / self.holds)
        if rate := env.metadata.get("render_fps"):
            self.metadata = {**env.metadata, "render_fps": rate / self.holds}
        self.pays_last = view.pays_last and goal_shape(self.observation_space) is not None
        self._elapsed, self._has_seen_key, self._has_succeeded = 0, False, False
        self._spaces = Spaces.of(env)
        self.limit = ActionLimit.of(view.limit, self._spaces)
        self._start_actions()

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        self._elapsed, self._has_succeeded = 0, False
        self._start_actions()
        return self._seen(observation, info), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, paid, takeovers, action = 0.0, 0.0, [], self.limited(chosen := action)
        for count in range(1, self.holds + 1):
            self._on_the_way.append(copy.copy(action))  # An env may change its action in place.
            observation, reward, terminated, truncated, info = self.env.step(
                self._on_the_way.popleft()
            )
            total += (reward := reward_of(reward))
            paid += info.get(infos.NORMALISED_REWARD, reward)
            self._elapsed += 1
            if infos.is_takeover(info):
                takeovers += [infos.plain_copy({k: info.get(k) for k in infos.TAKEOVER_KEYS})]
            self._has_seen_key |= self.view.success_key in info
            is_last = (is_over := terminated or truncated) or count == self.holds
            if (
                is_last
                or info.get(infos.RERECORD)
                or not self._spaces.flatten(observation).is_sane()
            ):
                break
            self._has_succeeded |= success_of(self.view.with_flag(info)) == 1
        if is_over and not self._has_seen_key:
            self.view.require_key(info)
        seen, info = self._seen(observation, info), self.view.with_flag(info)
        if takeovers and count > 1:
            info |= self._joined(takeovers, [action] * (count - len(takeovers)))
        if self.limit:
            self.note_takeover(info)
            info |= {} if np.array_equal(action, chosen) else {infos.LIMITED: action}
        if self._has_succeeded:
            info[infos.SUCCEEDED] = True
        if self.holds > 1:
            info.setdefault(infos.ELAPSED, self._elapsed)
        if (self.holds > 1 and self.pays_last) or infos.NORMALISED_REWARD in info:
            info[infos.NORMALISED_REWARD] = reward if self.pays_last else paid
        return seen, total, terminated, truncated, info

    def limited(self, action: Any) -> Any:
        """The next action, within max_action_change of the last."""
        if not self.limit:
            return action
        spaces = self._spaces
        flat = np.asarray(joined(spaces.action_parts, action), spaces.action_dtype).ravel()
        self._last: Array = self.limit(flat, self._last)
        return self._last.reshape(spaces.action_shape).copy()

    def note_takeover(self, info: Mapping[str, Any]) -> None:
        """The policy goes on from the person's last action."""
        with contextlib.suppress(TypeError, ValueError):  # What stores an action refuses a bad one.
            if infos.is_takeover(info):
                theirs = np.array(infos.persons_action(info), float).reshape(self._last.shape)
                theirs = theirs.clip(*self._spaces.action_bounds)
                self._last = theirs if np.isfinite(theirs).all() else self._last

    def _start_actions(self) -> None:
        spaces = self._spaces
        self._last = self.limit.rest if self.limit else np.array(resting(spaces))
        rest = self._last if spaces.has_real_actions else self._last.round()
        rest = rest.astype(spaces.action_dtype).reshape(spaces.action_shape)
        first = rest[()] if spaces.discrete_actions else rest
        self._on_the_way = collections.deque(map(copy.copy, [first] * self.view.action_delay))

    def _joined(self, takeovers: list[infos.Info], own: list[Any]) -> infos.Info:
        """As in recorded data, the mean of the executed actions stands for them."""
        with contextlib.suppress(TypeError, ValueError):  # What stores an action refuses a bad one.
            if not self._spaces.discrete_actions:
                executed = np.array(
                    list(map(np.ravel, [*own, *map(infos.persons_action, takeovers)]))
                )
                mean = executed.clip(*self._spaces.action_bounds).mean(axis=0)
                return takeovers[-1] | {
                    infos.TAKEOVER_KEYS[0]: mean.reshape(self._spaces.action_shape)
                }
        return takeovers[-1]

    def _seen(self, observation: Any, info: Any) -> Any:
        seen = self.view.places(observation, info) if self.view.places else observation
        return names.pruned(seen, self._picked) if self._picked else seen


def _picked(keys: tuple[str, ...], space: gym.Space[Any], own: gym.Space[Any]) -> list[str]:
    """Goals always stay. An observation that is one array stands for the keys' parts, joined."""
    if not (keys and isinstance(space, gym.spaces.Dict) and isinstance(own, gym.spaces.Dict)):
        return []
    picked = names.picked(keys, names.leaves(own))
    return [n for n in names.leaves(space) if n in (*picked, TIP) or names.is_goal(n)]


def beneath(env: Any) -> Any:
    """The env with its own steps and observations."""
    return env.env if isinstance(env, Viewed) else env


def tip_indices(task: GoalTask, env: Any, spaces: Spaces) -> dict[str, tuple[int, ...]]:
    """A declared tip as the settings approach_from and approach_to."""
    found = env.view.places if isinstance(env, Viewed) else None
    if found and TIP in found.widths:
        key, indices = TIP, list(range(found.widths[TIP]))
    else:
        key, first, stop = span_of("tip", str(task.tip), by_key(single_spaces(beneath(env))[0]))
        hidden = found.hidden.get(key, []) if found else []
        if key in GOAL_KEYS or set(hidden) & set(range(first, stop)):
            raise InputError(f"tip must be a part of the state, and {task.tip} is a goal.")
        indices = [index - sum(one < index for one in hidden) for index in range(first, stop)]
    if len(indices) > spaces.goal_width:
        raise InputError(
            f"tip has {len(indices)} numbers, and the achieved goal only {spaces.goal_width}; "
            "name just those that match the goal's."
        )
    if key not in (part.key for part in spaces.state):
        raise InputError(f"The tip is in {key}, so observation_keys must include that.")
    start = next(at.start for part, at in places(spaces.state).items() if part.key == key)
    goal = spaces.state_width + spaces.mask_width
    return {
        "approach_from": tuple(start + index for index in indices),
        "approach_to": tuple(range(goal, goal + len(indices))),
    }
