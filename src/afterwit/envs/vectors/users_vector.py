"""A Gymnasium vector env, in any autoreset mode, as a `Vector`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from afterwit.core import infos
from afterwit.core.errors import Error, InputError
from afterwit.core.spaces import MASK_KEY, Spaces
from afterwit.core.steps import LARGEST_NUMBER, Array, Observation
from afterwit.envs import masks
from afterwit.envs.adapters import row_of
from afterwit.envs.make import VectorEnv, time_limit
from afterwit.envs.step_results import success_of
from afterwit.envs.vectors.vector import Outcome

_FINAL_OBSERVATION = ("final_obs", "final_observation")  # ManiSkill has Gymnasium's older name.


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
        self._env, self.borrowed, self._closes = env, borrowed, closes and not borrowed
        self.time_limit, self.keep_info = time_limit(env), keep_info
        # Sync and Async vectors share their metadata with others of their env, which may change it.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.resets_late = self._mode is AutoresetMode.NEXT_STEP
        base = env.unwrapped
        if self.resets_late and isinstance(base, AsyncVectorEnv) and not base.shared_memory:
            raise InputError(
                "Without shared_memory, AsyncVectorEnv still resets in the step after a reset(); "
                "turn that on, or choose another autoreset_mode."
            )
        self._present = self.spaces.zeros(self.size)
        self._ended = np.zeros(self.size, dtype=bool)

    def reset(self, envs: Sequence[int], seeds: Sequence[int], ended: bool = False) -> Observation:
        if ended:
            self._restart_ended()
        else:
            self._present = self._flatten(*self._env.reset(seed=seeds[0]))
            self._ended = np.zeros(self.size, dtype=bool)
        return self._present.at(envs)

    def step(self, envs: Sequence[int], actions: Array) -> Outcome:
        self._restart_ended()
        for_all = np.repeat(actions[:1], self.size, axis=0)
        if self.spaces.mask_width and len(envs) < self.size:
            for_all = self.spaces.to_env_action(self.spaces.best_allowed(self._present.state))
        for_all[envs] = actions
        raw, reward, terminated, truncated, info = self._env.step(for_all)
        reward, terminated, truncated = (
            np.array(column, kind).reshape(self.size)
            for column, kind in ((reward, np.float64), (terminated, bool), (truncated, bool))
        )
        resetting, self._ended = self._ended & self.resets_late, terminated | truncated
        self._present = observation = self._flatten(raw, info)
        is_gone = self._ended & (self._mode is AutoresetMode.SAME_STEP)
        each = self._each_info(info, is_gone)
        if is_gone.any():
            observation = self._with_final_observations(info, each)
        if not (observation.is_sane() & (np.abs(reward) <= LARGEST_NUMBER)).all():
            raise _blow_up()
        success = np.array([success_of(one) for one in each])
        pairs = zip(each, self._ended | self.keep_info, strict=True)
        kept = np.array([infos.plain_copy(one) if is_kept else None for one, is_kept in pairs])
        columns = (reward, terminated, truncated, success, resetting, kept)
        return Outcome(observation.at(envs), *(column[envs] for column in columns))

    def apply(self, function: Callable[[Any, int], Any]) -> list[Any]:
        return [function(self._env, 0)]

    def close(self) -> None:
        if self._closes:
            self._env.close()

    def _restart_ended(self) -> None:
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            fresh = self._flatten(*self._env.reset(options={"reset_mask": self._ended}))
            self._present = _with_rows(self._present, self._ended, fresh.at(self._ended))
            self._ended = np.zeros(self.size, dtype=bool)

    def _each_info(self, info: Mapping[str, Any], is_gone: Array) -> Sequence[Mapping[str, Any]]:
        """The info of each env's step, also where the env has been reset since."""
        if "each_info" in info:
            each: Sequence[Mapping[str, Any]] = info["each_info"]
            return each
        wanted = {sign + key for key in (*infos.SUCCESS_KEYS, MASK_KEY) for sign in ("", "_")}
        keeps_all = self.keep_info or self._ended.any()
        sources: list[Any] = [info, info.get("final_info", {})]
        for index, source in enumerate(sources):
            if isinstance(source, Mapping):
                keys = source.keys() - {*_FINAL_OBSERVATION, "final_info"}
                sources[index] = {key: source[key] for key in keys if keeps_all or key in wanted}
        return [row_of(sources[gone], row) for row, gone in enumerate(is_gone.tolist())]

    def _with_final_observations(
        self, info: Mapping[str, Any], each: Sequence[Mapping[str, Any]]
    ) -> Observation:
        finals = next((info[key] for key in _FINAL_OBSERVATION if key in info), None)
        if finals is None:
            raise InputError(
                "A vector env that resets in the same step needs final_obs in info, or as a "
                "VecEnv terminal_observation."
            )
        rows = np.flatnonzero(self._ended).tolist()
        raw, given = [row_of(finals, row) for row in rows], [each[r].get(MASK_KEY) for r in rows]
        return _with_rows(
            self._present, self._ended, self.spaces.flatten(raw, each=True, masks=given)
        )

    def _flatten(self, raw: Any, info: Mapping[str, Any]) -> Observation:
        given = masks.given(self.spaces.action_mask, self._env, info)
        if given is not None:
            has_one = info.get(f"_{MASK_KEY}") if self.spaces.action_mask == "info" else None
            given = [
                one if has_one is None or has_one[row] else None for row, one in enumerate(given)
            ]
        observation = self.spaces.flatten(raw, masks=given)
        if not observation.is_sane().all():
            raise _blow_up()
        return observation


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
