"""A trained policy, as users hold it."""

import dataclasses
import functools
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core import infos, sharing
from afterwit.core.errors import InputError
from afterwit.core.spaces import actions
from afterwit.core.spaces.limits import ActionLimit
from afterwit.core.steps import Array, Observation
from afterwit.envs import names
from afterwit.envs.adapters import to_numpy
from afterwit.envs.games import frames
from afterwit.envs.places import Places
from afterwit.envs.vectors import observation_moments
from afterwit.envs.vectors.vector import valid_action
from afterwit.formats import model
from afterwit.networks.actor import Actor, Memory


@dataclasses.dataclass(eq=False, repr=False)
class Policy:
    """Turns raw observations into valid actions. It needs no env.

    Attributes:
        info: The settings that it was trained with, and its steps.
    """

    _actor: Actor
    _extras: Mapping[str, Array]  # Not needed to act: what else fine-tuning starts from.
    info: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _env_arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Never saved.
    _places: Places | None = None  # Of declared goals in the env's own observation.
    _memory: Memory | None = dataclasses.field(default=None, init=False)
    _last: Array | None = dataclasses.field(default=None, init=False)  # The actions, if limited.

    @functools.cached_property
    def _limit(self) -> ActionLimit | None:
        return ActionLimit.of(self.info, self._actor.spaces)

    @property
    def action_repeat(self) -> int:
        """The env steps that each action is to be held for. `make_env` gives an env that does."""
        return int(self.info.get("action_repeat") or 1)

    def act(
        self,
        observation: Any,
        *,
        deterministic: bool = True,
        rng: np.random.Generator | None = None,
        action_mask: Any = None,
        info: Any = None,
    ) -> Any:
        """The action for one observation, or the actions for a batch.

        Args:
            observation: As the env gives it, or a batch of those.
            deterministic: If false, the action is sampled from the policy's distribution.
            rng: The generator to sample with.
            action_mask: What the env gave in its info, or by `action_masks()`.
            info: What came with the observation, if the functions of a `GoalTask` read it, or
                a person may have taken over.
        """
        if deterministic and rng is not None:
            raise InputError("rng would have no effect, because deterministic is true.")
        spaces, observation = self._actor.own_spaces, self._prepared(to_numpy(observation))
        observation = names.as_in_data(observation, self.info.get("data_parts"))
        if self._places:
            self._places.require_functions()
            observation = self._places(observation, to_numpy(info), self._rows(observation))
        flat = spaces.flatten(observation)
        if spaces.action_mask in ("info", "method") and action_mask is not None:
            masks = list(to_numpy(action_mask)) if flat.state.ndim > 1 else [to_numpy(action_mask)]
            if len(masks) != (count := math.prod(flat.state.shape[:-1])):
                raise InputError(f"action_mask has {len(masks)} rows for {count} observations.")
            flat = spaces.flatten(observation, masks=masks)
        elif spaces.action_mask in ("info", "method"):
            raise InputError("The policy was trained with action masks; pass action_mask.")
        elif action_mask is not None:
            raise InputError(
                "action_mask would have no effect, because training had none apart from the "
                "observation."
            )
        if not flat.is_finite().all():
            raise InputError("The observation holds NaN or infinity.")
        rows = math.prod(leading := flat.state.shape[:-1])
        if self._memory and len(self._memory[0]) != rows:
            raise InputError(
                f"The policy remembers {len(self._memory[0])} episodes, and got {rows} "
                "observations; call reset() first."
            )
        action, memory = self._actor.choose(
            Observation(*(part.reshape(rows, part.shape[-1]) for part in flat)),
            self._memory or self._actor.blank_memory(rows),
            None if deterministic else rng or np.random.default_rng(),
        )
        self._memory = memory if self._actor.remembers else None
        valid = spaces.to_env_action(action.reshape(*leading, spaces.action_width))
        if limit := self._limit:
            goes_on = self._last is not None and len(self._last) == rows
            last: Any = self._last if goes_on else limit.rest
            if rows == 1 and isinstance(info, Mapping) and infos.is_takeover(info):
                last = valid_action(infos.persons_action(info), spaces, "A takeover").ravel()
            self._last = limit(valid.reshape(rows, -1), last)
            valid = self._last.reshape(valid.shape).copy()
        if spaces.action_parts:
            return actions.nested(spaces.action_parts, valid)
        return valid[()] if spaces.discrete_actions else valid  # A lone choice is a scalar.

    def reset(self, rows: Any = None) -> None:
        """Forgets the episode's observations and actions; call it at an episode's start.

        Args:
            rows: For a batch, a mask or the indices of the envs whose episodes start.
        """
        if rows is None:
            self._memory = self._last = None
        if self._limit and self._last is not None:
            self._last[rows] = self._limit.rest
        if self._memory:
            blank = self._actor.blank_memory(len(self._memory[0]))
            self._memory = Memory(*map(np.copy, self._memory))
            for part, values in zip(self._memory, blank, strict=True):
                part[rows] = values[rows]

    def freeze_normalisation(self, env: Any) -> None:
        """Holds the env's NormalizeObservation wrapper at the moments of training, from now on.

        Args:
            env: An env that has that wrapper.
        """
        observation_moments.hold(self.info, env)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole policy as one safetensors file.

        Args:
            path: The file to write.
        """
        model.write(Path(path), self._actor, self._extras, sharing.shareable(self.info))

    def _rows(self, observation: Any) -> int | None:
        """Of a batch of the env's own observations. None for a single one."""
        assert self._places is not None
        part = self._places.own_parts(self._actor.spaces)[0]
        for key in part.path[not isinstance(observation, Mapping) :]:
            observation = observation.get(key) if isinstance(key, str) else observation[key]
        return len(observation) if np.ndim(observation) > len(part.shape) else None

    def _prepared(self, observation: Any) -> Any:
        """A game's colour screens are made small and grey, as they were in training."""
        if self.info.get("preprocess", "none") == "none" or np.shape(observation)[-1:] != (3,):
            return observation
        size = self.info["frame_size"]
        return frames.resized(frames.grey(np.asarray(observation)), size, size)

    def __repr__(self) -> str:
        return f"Policy(env={self.info.get('env')!r}, steps={self.info.get('steps')})"
