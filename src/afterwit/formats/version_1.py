"""Reading the models and checkpoints of format version 1 as the present version.

There, an off-policy actor or critic was a list of [outputs, inputs + 1] matrices, bias last.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterwit.core import code
from afterwit.core.steps import Array

# What some of its checkpoints lack, and a run does without.
OPTIONAL = ("envs/", "exploration/noise", "memory/", "rewards/returns", "updates")

# Patterns of old names and their new ones. The first that matches a name's start counts.
_OFF_POLICY = {
    "learner/updates": "updates",
    "weight_noise/": "exploration/parameter_noise/",
}
_ACTOR_CRITIC = _OFF_POLICY | {
    "learner/input_moments/": "inputs/",
    "learner/(averaged_actor|change_moments|return_moments)/": r"learner/extras/\1/",
    "learner/online/log_temperature": "learner/extras/log_temperature",
    "learner/actor_optimiser/(mu|nu)/log_temperature": r"learner/extras/temperature_optimiser/\1",
    "learner/actor_optimiser/(mu|nu)/actor/": r"learner/actor_optimiser/\1/",
    "learner/online/": "learner/",
    "learner/target/": "learner/target_",
}
_DQN = _OFF_POLICY | {
    "acting/0/": "inputs/",
    "acting/1/": "memory/",
    "acting/2": "exploration/epsilon",
}
_BC = {"0/": "learner/", "1/": "best/", "2/": "inputs/"}
_ON_POLICY = {"acting/0/": "memory/", "acting/1": "rewards/returns", "judge/": "discriminator/"}


def model(
    arrays: Mapping[str, Array], header: Mapping[str, Any]
) -> tuple[dict[str, Array], dict[str, Any]]:
    kind, new = header.get("kind", "squashed"), {"spaces": header["spaces"], "info": header["info"]}
    if kind != "squashed":
        is_dqn = {"stochastic": False, "greedy": True}[kind]
        new["settings"] = (
            header["trunk"] | header["inputs"] | header.get("head", {}) | {"lstm_window": 0}
        )
        new |= {
            "head": "q_values" if is_dqn else "stochastic",
            "value_width": 0 if is_dqn else header["value_width"],
        }
        return dict(arrays), new | {"goal_precision": (), "magnify_inputs": False}

    actor, inputs = header["actor"], header["inputs"]
    is_own, actions = actor["activation"] is None, len(header["spaces"]["action_low"])
    new["settings"] = inputs | {"network": code.UNSAVED if is_own else "mlp", "learned_norm": False}
    if not is_own:
        new["settings"] |= {"layers": actor["depth"] - 1, "hidden": len(arrays["actor/0"])}
        new["settings"] |= {
            "activation": actor["activation"],
            "layer_norm": actor.get("layer_norm", False),
        }
    new |= {
        "head": "deterministic" if actor["outputs"] == actions else "squashed_gaussian",
        "value_width": 0,
    }
    new["goal_precision"] = header["goal_precision"] if inputs["goal_direction"] else ()
    new["magnify_inputs"] = inputs["magnify_inputs"]
    arrays = renamed(arrays, {"actor/": "weights/layers/"})
    return _with_named_layers(arrays, None if is_own else actor["depth"] - 1, actions), new


def checkpoint(state: Mapping[str, Array], header: Mapping[str, Any]) -> dict[str, Array]:
    """One rank's state."""
    params = header["params"]
    if params["algorithm"] == "bc":
        return renamed(state, _BC) | dict(zip(("lowest_loss", "waited"), state["3"], strict=True))
    if "counters" not in state:
        return renamed(state, _ON_POLICY)
    counters = dict(zip(("steps", "updates_due", "fine_tuning"), state["counters"], strict=True))
    if params["algorithm"] == "dqn":
        return renamed(state, _DQN) | counters

    state = renamed(state, _ACTOR_CRITIC) | counters
    state["learner/extras/temperature_optimiser/count"] = state["learner/actor_optimiser/count"]
    in_use = {
        "averaged_actor": params["test_network"] == "averaged",
        "change_moments": params["prediction_weight"],
        "temperature_optimiser": "learner/extras/log_temperature" in state,
    }
    unused = tuple(f"learner/extras/{name}/" for name, is_used in in_use.items() if not is_used)
    state = {name: values for name, values in state.items() if not name.startswith(unused)}
    layers = params["layers"] if params.get("network", "mlp") == "mlp" else None
    return _with_named_layers(state, layers, len(header["spaces"]["action_low"]))


def renamed(arrays: Mapping[str, Array], rules: Mapping[str, str]) -> dict[str, Array]:
    def new_name(name: str) -> str:
        old = next((old for old in rules if re.match(old, name)), None)
        return name if old is None else re.sub(old, rules[old], name, count=1)

    return {new_name(name): values for name, values in arrays.items()}


def _with_named_layers(
    arrays: Mapping[str, Array], hidden_layers: int | None, actions: int
) -> dict[str, Array]:
    """Splits each NETWORK/layers/N. `hidden_layers` is None for a network of the user's own."""
    named = {}
    for name, values in arrays.items():
        network, is_layer, index = name.rpartition("/layers/")
        role = "critic" if "critic" in network else "trunk"
        if not is_layer:
            named[name] = values
        elif hidden_layers is None:
            named[f"{network}/{role}_own/{index}"] = values
        else:
            if int(index) < hidden_layers:
                parts = {f"{role}_dense{index}": values}
            elif role == "critic":
                parts = {"q": values}
            else:
                parts = {"action": values[:actions], "state_deviation": values[actions:]}
            for layer, rows in parts.items():
                if len(rows):
                    named[f"{network}/{layer}/0"] = np.ascontiguousarray(rows[:, :-1].T)
                    named[f"{network}/{layer}/1"] = rows[:, -1].copy()
    return named
