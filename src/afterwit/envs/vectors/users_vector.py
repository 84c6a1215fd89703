"""A Gymnasium vector env, in any autoreset mode, as a `Vector`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from afterwit.core import infos
from afterwit.core.errors import Error, InputError
from afterwit.core.spaces import MASK_KEY, Spaces
from afterwit.core.steps import LARGEST_NUMBER, Array, Observation
from afterwit.envs import masks, own_rewards
from afterwit.envs.adapters import adapted, row_of
from afterwit.envs.make import VectorEnv, time_limit
from afterwit.envs.step_results import success_of
from afterwit.envs.vectors.vector import Outcome

_FINAL_OBSERVATION = ("final_obs", "final_observation")  # ManiSkill has Gymnasium's older name.
_ALWAYS_READ = (*infos.SUCCESS_KEYS, *infos.TAKEOVER_KEYS, MASK_KEY)


class UsersVector:
    """Every step moves all its envs, so those that were not asked for play on unseen."""

    def __init__(
        self,
        env: VectorEnv,
        *,
        borrowed: bool,
        closes: bool = True,
        keep_info: bool = False,
        mask: str = "none",
    ) -> None:
        self.spaces, self.size, self.threads = Spaces.of(env, mask), env.num_envs, 1
        self._env, self.borrowed, self._closes = adapted(env), borrowed, closes and not borrowed
        self.time_limit, self.keep_info = time_limit(env), keep_info
        self._meter = own_rewards.meter_of(self._env)
        self._learns_normalised = bool(self._meter) and own_rewards.learns_normalised(env)
        base = env.unwrapped
        # Sync and Async vectors share their metadata with others of their env, which may change it.
        mode = getattr(base, "autoreset_mode", None) or (env.metadata or {}).get("autoreset_mode")
        self._mode, self._is_stated = AutoresetMode(mode or AutoresetMode.NEXT_STEP), bool(mode)
        self.resets_late = self._mode is AutoresetMode.NEXT_STEP
        if self.resets_late and isinstance(base, AsyncVectorEnv) and not base.shared_memory:
            raise InputError(
                "Without shared_memory, AsyncVectorEnv still resets in the step after a reset(); "
                "turn that on, or choose another autoreset_mode."
            )
        self._present = self.spaces.zeros(self.size)
        self._ended, self._lengths = np.zeros(self.size, bool), np.zeros(self.size, int)
        self._cut_at = self.time_limit

    def reset(self, envs: Sequence[int], seeds: Sequence[int], ended: bool = False) -> Observation:
        if ended:
            self._restart_ended()
        else:
            self._present = self._reset(seed=seeds[0])
        return self._present.at(envs)

    def step(self, envs: Sequence[int], actions: Array) -> Outcome:
        self._restart_ended()
        for_all = np.repeat(actions[:1], self.size, axis=0)
        if self.spaces.mask_width and len(envs) < self.size:
            for_all = self.spaces.to_env_action(self.spaces.best_allowed(self._present.state))
        for_all[envs] = actions
        own = self._meter and self._meter()
        raw, paid, *flags, info = self._env.step(for_all)
        terminated, truncated = (np.array(flag, bool).reshape(self.size) for flag in flags)
        reward = np.array(own(terminated) if own else paid, np.float64).reshape(self.size)
        resetting, self._ended = self._ended & self.resets_late, terminated | truncated
        rows = self._rows(info, self._ended | self.keep_info)
        if self.resets_late and not self._is_stated:
            self._find_mode(rows, resetting, reward, truncated)
        self._present = observation = self._flatten(raw, rows)
        if self._mode is AutoresetMode.SAME_STEP and self._ended.any():
            observation = self._before_resets(rows)
        if not (observation.is_sane() & (np.abs(reward) <= LARGEST_NUMBER)).all():
            raise _blow_up()
        kept = np.full(self.size, None)
        for row in envs:
            if self._ended[row] or self.keep_info or infos.is_takeover(rows[row]):
                kept[row] = infos.plain_copy(rows[row])
            if self._learns_normalised:
                kept[row] = (kept[row] or {}) | {infos.NORMALISED_REWARD: float(paid[row])}
        success = np.array([success_of(one) for one in rows])
        columns = (reward, terminated, truncated, success, resetting, kept)
        return Outcome(observation.at(envs), *(column[envs] for column in columns))

    def apply(self, function: Callable[[Any, int], Any]) -> list[Any]:
        return [function(self._env, 0)]

    def close(self) -> None:
        if self._closes:
            self._env.close()

    def _reset(self, **options: Any) -> Observation:
        raw, info = self._env.reset(**options)
        self._ended, self._lengths = np.zeros(self.size, bool), np.zeros(self.size, int)
        return self._flatten(raw, self._rows(info, self._ended))

    def _restart_ended(self) -> None:
        if self._mode is AutoresetMode.DISABLED and (ended := self._ended).any():
            fresh = self._reset(options={"reset_mask": ended})
            self._present = _with_rows(self._present, ended, fresh.at(ended))

    def _rows(self, info: Any, in_full: Array) -> list[Mapping[str, Any]]:
        """Each env's info. Splitting a whole one takes time, so most rows get only a few keys."""
        if not isinstance(info, Mapping):
            return list(info)
        few = {key: value for key, value in info.items() if str(key).lstrip("_") in _ALWAYS_READ}
        return [row_of(info if full else few, row) for row, full in enumerate(in_full.tolist())]

    def _find_mode(
        self, rows: list[Any], resetting: Array, reward: Array, truncated: Array
    ) -> None:
        """A vector that states none has Gymnasium's default, unless its steps show otherwise."""
        if any(_final_observation(rows[row]) is not None for row in np.flatnonzero(self._ended)):
            self._mode, self.resets_late = AutoresetMode.SAME_STEP, False
            return
        self._lengths = np.where(resetting, 0, self._lengths + 1)
        if self._cut_at is None and truncated.all():
            self._cut_at = int(self._lengths.max())
        is_one_short = truncated & (self._lengths + 1 == self._cut_at)
        if (is_one_short | (resetting & (self._ended | (reward != 0)))).any():
            raise InputError(
                "The vector env states no autoreset_mode in its metadata, and the step after an "
                "episode's end does more than reset it. State the mode; if it is SameStep, give "
                "each episode's last observation as final_obs in info."
            )

    def _before_resets(self, rows: list[Mapping[str, Any]]) -> Observation:
        """The step's true observations. It also puts the ended episodes' last infos into `rows`."""
        ended = np.flatnonzero(self._ended).tolist()
        raw = [_final_observation(rows[row]) for row in ended]
        if any(one is None for one in raw):
            raise InputError(
                "A vector env that resets in the same step needs final_obs in info, or as a "
                "VecEnv terminal_observation."
            )
        for row in ended:
            last = rows[row].get("final_info") or rows[row]
            rows[row] = {key: last[key] for key in last if key not in _FINAL_OBSERVATION}
        final = self.spaces.flatten(raw, each=True, masks=[rows[r].get(MASK_KEY) for r in ended])
        return _with_rows(self._present, self._ended, final)

    def _flatten(self, raw: Any, rows: Sequence[Mapping[str, Any]]) -> Observation:
        given = masks.of_vector(self.spaces.action_mask, self._env, rows)
        observation = self.spaces.flatten(raw, masks=given)
        if not observation.is_sane().all():
            raise _blow_up()
        return observation


def _final_observation(info: Mapping[str, Any]) -> Any:
    return next((info[key] for key in _FINAL_OBSERVATION if key in info), None)


def _with_rows(observation: Observation, rows: Array, new: Observation) -> Observation:
    changed = Observation(*map(np.copy, observation))
    for part, values in zip(changed, new, strict=True):
        part[rows] = values
    return changed


def _blow_up() -> Error:
    return Error(
        "The vector env gave NaN or a number beyond 1e10, and one of its envs cannot be "
        "restarted alone; pass a function that returns one copy, and such episodes are dropped."
    )
