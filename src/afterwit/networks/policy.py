"""A trained policy, and its file."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterwit.core import files
from afterwit.core.errors import InputError
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Observation
from afterwit.maths.moments import Moments
from afterwit.networks.inputs import Encoder, InputSettings
from afterwit.networks.mlp import MLP


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Turns raw observations into valid actions. It needs no env, and acts in NumPy."""

    _spaces: Spaces
    _encoder: Encoder
    _moments: Moments
    _actor: MLP
    _extras: Mapping[str, Array]  # Not needed to act: what else fine-tuning starts from.
    info: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # How it was trained.

    def act(self, observation: Any) -> Array:
        """The deterministic action for one observation, or the actions for a batch."""
        flat = self._spaces.flatten(observation)
        if not flat.is_finite().all():
            raise InputError("The observation holds NaN or infinity.")
        return self._spaces.to_env_action(unit_action(self, flat))

    def reset(self) -> None:
        """Clears recurrent state, of which a dense policy has none. Call at an episode's start."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole policy as one safetensors file."""
        arrays = {
            **{f"actor/{index}": layer for index, layer in enumerate(self._actor.layers)},
            **files.prefixed("moments", self._moments._asdict()),
            **files.prefixed("extras", self._extras),
        }
        header = {
            "spaces": dataclasses.asdict(self._spaces),
            "inputs": dataclasses.asdict(self._encoder.settings),
            "goal_precision": self._encoder.goal_precision,
            "actor": {"depth": len(self._actor.layers), "activation": self._actor.activation},
            "info": self.info,
        }
        files.save_arrays(Path(path), "model", arrays, header)

    def __repr__(self) -> str:
        return f"Policy(env={self.info.get('env')!r}, steps={self.info.get('steps')})"


def unit_action(policy: Policy, observation: Observation) -> Array:
    """Actions in [-1, 1] for flat observations."""
    single = Observation(*(part.astype(np.float32) for part in observation))
    inputs = policy._encoder(single, policy._moments)
    action: Array = np.tanh(policy._actor(inputs.reshape(-1, inputs.shape[-1])))
    return action.reshape(*inputs.shape[:-1], policy._spaces.action_width)


def read_policy(path: Path) -> Policy:
    arrays, header = files.load_arrays(path, "model")
    spaces = Spaces.from_json(header["spaces"])
    precision = tuple(header["goal_precision"])
    layers = [arrays[f"actor/{index}"] for index in range(header["actor"]["depth"])]
    return Policy(
        spaces,
        Encoder(InputSettings(**header["inputs"]), spaces.state_width, precision),
        Moments(**files.group(arrays, "moments")),
        MLP(layers, header["actor"]["activation"], rms_norm=False),
        files.group(arrays, "extras"),
        header["info"],
    )
