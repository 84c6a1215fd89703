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
from afterwit.networks.build import Network
from afterwit.networks.custom import Custom
from afterwit.networks.inputs import Encoder, InputSettings
from afterwit.networks.mlp import MLP


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Turns raw observations into valid actions. It needs no env, and acts in NumPy."""

    _spaces: Spaces
    _encoder: Encoder
    _moments: Moments
    _actor: Network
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
        actor: dict[str, Any] = {
            "depth": len(self._actor.layers),
            "activation": None,
        }  # None for the user's own.
        if isinstance(self._actor, MLP):
            actor["activation"] = self._actor.activation
        header = {
            "spaces": dataclasses.asdict(self._spaces),
            "inputs": dataclasses.asdict(self._encoder.settings),
            "goal_precision": self._encoder.goal_precision,
            "actor": actor | {"outputs": actor_outputs(self, self._spaces.zeros()).size},
            "info": self.info,
        }
        files.save_arrays(Path(path), "model", arrays, header)

    def __repr__(self) -> str:
        return f"Policy(env={self.info.get('env')!r}, steps={self.info.get('steps')})"


def actor_outputs(policy: Policy, observation: Observation) -> Array:
    """For flat observations. The first outputs are the action before tanh."""
    inputs = _inputs(policy._encoder, policy._moments, observation)
    outputs: Array = policy._actor(inputs.reshape(-1, inputs.shape[-1]))
    return outputs.reshape(*inputs.shape[:-1], outputs.shape[-1])


def unit_action(policy: Policy, observation: Observation) -> Array:
    """Deterministic actions in [-1, 1]."""
    action: Array = np.tanh(actor_outputs(policy, observation)[..., : policy._spaces.action_width])
    return action


def read_policy(path: Path, network: Any) -> Policy:
    """`network` builds the actor if that was the user's own. The file never names code to run."""
    arrays, header = files.load_arrays(path, "model")
    spaces, moments = Spaces.from_json(header["spaces"]), Moments(**files.group(arrays, "moments"))
    encoder = Encoder(InputSettings(**header["inputs"]), spaces, tuple(header["goal_precision"]))
    layers = [arrays[f"actor/{index}"] for index in range(header["actor"]["depth"])]
    actor: Network
    if activation := header["actor"]["activation"]:
        if network is not None:
            raise InputError(f"network would have no effect, because {path} has a built-in one.")
        actor = MLP(layers, activation, rms_norm=False)
    elif network is None:
        raise InputError(f"{path} was trained with a network of your own; pass it as network.")
    else:
        inputs = _inputs(encoder, moments, spaces.zeros()).size
        fresh = Custom.initial(network, 0, inputs, header["actor"]["outputs"])
        if [layer.shape for layer in fresh.layers] != [layer.shape for layer in layers]:
            raise InputError(f"network has weights of other shapes than those in {path}.")
        actor = Custom(layers, fresh.apply)
    return Policy(spaces, encoder, moments, actor, files.group(arrays, "extras"), header["info"])


def _inputs(encoder: Encoder, moments: Moments, observation: Observation) -> Array:
    small = encoder.shrink(observation)
    inputs: Array = encoder(Observation(*(part.astype(np.float32) for part in small)), moments)
    return inputs
