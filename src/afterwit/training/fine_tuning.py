"""Starting a run from a saved model, which another algorithm may have trained."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core import code
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings, names
from afterwit.core.spaces import limits
from afterwit.core.spaces.actions import action_fields
from afterwit.core.steps import Observation
from afterwit.data.stand_in import narrowed
from afterwit.drivers.driver import Driver
from afterwit.envs.make import AnyEnv, EnvSource, single
from afterwit.envs.names import env_as_in_data
from afterwit.formats import trees
from afterwit.formats.policy import Policy
from afterwit.maths.lazy import jax
from afterwit.networks.actor import Actor
from afterwit.networks.heads import BOUNDED
from afterwit.networks.inputs import InputSettings
from afterwit.networks.layers import Weights
from afterwit.run import models
from afterwit.run.scoring import is_from_data

# The settings that give a policy's weights their meaning, and those that give values theirs.
_OF_THE_POLICY = (
    *("network", "layers", "hidden", "activation", "layer_norm", "learned_norm", "convs"),
    *("lstm_width", "lstm_window", "forget_bias", "padded_convs", *names(InputSettings)),
)
_MAY_DIFFER = ("action_output", "action_repeat", "batch_norm", "atoms", "chunk")
_OF_Q_HEADS = ("dueling", "head_layers", "head_norm")
_OF_VALUES = ("logistic_critic", "normalise_returns", "discriminator_rate")
_HEADS_OWN = (
    "value",
    "deviation",
    "state_deviation",
    "head_state",
    "chunk",
)  # A new head may add these.
_SAME_LAYER = {"action": "head_action", "head_action": "action"}  # Logits rank actions as Q does.
_LARGEST_SHIFT = 0.005  # Of an action under a new head, as a share of half its range.


def load(model: str | os.PathLike[str], values: Mapping[str, Any]) -> Policy:
    network = values.get("network")
    return models.load(model, network=network if code.is_function(network) else None)


def action_bounds(policy: Policy) -> dict[str, Any]:
    """For params.json. A policy from data alone has the data's extremes as its bounds."""
    bounds = [policy._actor.spaces.action_low, policy._actor.spaces.action_high]
    parts = {name: policy.info[name] for name in policy.info.keys() & {"data_parts"}}
    return {"action_bounds": bounds, **parts} if is_from_data(policy) else {}


def within_bounds(source: EnvSource, about: Mapping[str, Any]) -> EnvSource:
    """The env with a run's `action_bounds`. Under others, its weights would mean other actions."""
    if "action_bounds" not in about:
        return source

    def make() -> AnyEnv:
        env = env_as_in_data(source.make(), about.get("data_parts"))
        low, high = np.array(about["action_bounds"])
        space: Any = getattr(env, "single_action_space", env.action_space)
        own = action_fields(space)
        if np.array_equal([own["action_low"], own["action_high"]], [low, high]):
            return env
        if low.size != np.prod(space.shape) or not all(
            space.contains(side.reshape(space.shape).astype(space.dtype)) for side in (low, high)
        ):
            return env  # Which `start_from` then refuses.
        env = gym.Wrapper(single(env, "an init that was trained on data alone"))
        low, high = low.reshape(space.shape), high.reshape(space.shape)
        if isinstance(space, gym.spaces.Box):
            env.action_space = gym.spaces.Box(low.astype("f4"), high.astype("f4"), space.shape)
        elif space.shape:
            env.action_space = gym.spaces.MultiDiscrete(high - low + 1, start=low)
        else:
            env.action_space = gym.spaces.Discrete(int(high - low) + 1, start=int(low))
        return env

    return EnvSource(make() if source.is_instance else make, goal_in_info=source.goal_in_info)


def network_settings(policy: Policy) -> dict[str, Any]:
    """What a run takes over from its init, unless the user has chosen otherwise."""
    network = policy._actor.network
    preprocessor = network.preprocessor
    taken = _OF_THE_POLICY + _OF_Q_HEADS * (network.head == "q_values")
    values = {
        n: v
        for n, v in (vars(network.settings) | vars(preprocessor.settings)).items()
        if n in taken
    }
    if not network.spaces.discrete_actions:
        of_head = "tanh" if network.head in BOUNDED else "linear"
        output = network.settings.action_output
        values["action_output"] = of_head if output == "auto" else output
    values["action_repeat"] = policy.action_repeat  # Its actions were learned for that length.
    values["chunk"] = network.chunks.length if network.chunks else 1
    values |= limits.among(policy.info)
    if policy.info.get("batch_norm"):  # So that its critics can be taken over.
        values |= {name: policy.info.get(name, 0) for name in ("batch_norm", "atoms")}
    values["scale_images"] = bool(values["scale_images"])
    features: Any = preprocessor.additions
    values |= vars(features.own) | {"goal_direction": bool(features.precision)}
    values["goal_quaternions"] = values["goal_quaternions"] or ()
    values["signed_quaternions"] = bool(values["signed_quaternions"])
    unread = () if values["tip_offset"] else ("approach_from", "approach_to")
    return {name: value for name, value in values.items() if name not in unread}


def start_from(driver: Driver, policy: Policy, settings: Settings, notices: list[str]) -> None:
    own = driver.test_actor()
    saved = policy._actor
    values = dict(settings.values())
    # Where no reward was probed these are still auto, which finds no quaternion.
    values["goal_quaternions"] = values["goal_quaternions"] or ()
    values["signed_quaternions"] = bool(values["signed_quaternions"])
    unused = settings.unused()
    if narrowed(own.spaces, saved.spaces).state == saved.spaces.state != own.spaces.state:
        raise InputError(
            "The model given as init codes its whole-number observations otherwise than this env "
            "does; if it was trained on data alone, train it again with the env beside the data."
        )
    saved.spaces.require_same(own.spaces)
    for name, theirs in network_settings(policy).items():
        is_shared = name not in unused and (
            name not in _OF_Q_HEADS or own.network.head == "q_values"
        )
        is_shared &= name not in (*_MAY_DIFFER, *limits.among(policy.info))
        if is_shared and theirs is not None and values[name] != theirs:
            raise _unfit(f"its {name} is {theirs}, not {values[name]}")
    if "deviation" in saved.weights:
        settings.ignore("init has a deviation", "initial_deviation")

    # Behaviour cloning learns no values, and a discriminator's rewards have a scale of their own.
    algorithm, extras = policy.info.get("algorithm"), None
    keeps_values = (
        algorithm != "bc"
        and saved.network.settings.value_network == own.network.settings.value_network
    )
    is_alike = all(bool(policy.info.get(name)) == bool(values.get(name)) for name in _OF_VALUES)
    is_alike &= (
        policy.info.get("critic_norm") == values["critic_norm"]
        or "critics" not in driver.model_extras()
    )
    with contextlib.suppress(KeyError, ValueError):
        extras = trees.restore(driver.model_extras(), policy._extras) if is_alike else None
    if not driver.model_extras():  # Then any values are the Q of the policy's own network.
        extras = {} if saved.network.head == own.network.head == "q_values" else None
    weights = _transferred(own, saved.weights, keeps_values)
    has_new_values = "value" in weights and weights["value"] is own.weights["value"]
    if has_new_values or (extras is None and "critics" in driver.model_extras()):
        notices.append("init has no values that fit this run, so only its policy is taken over.")
    own = dataclasses.replace(own, moments=saved.moments, weights=weights)
    if (own.network.head, own.network.settings) != (saved.network.head, saved.network.settings):
        _require_same_actions(own, saved)
    if is_from_data(policy):
        notices.append("init was trained on data alone, so actions stay within that data's range.")
    driver.start_from(own, extras)


def _require_same_actions(own: Actor, saved: Actor) -> None:
    rng, blank = np.random.default_rng(0), own.spaces.zeros(32)
    numbers = (rng.uniform(0, 1, part.shape).astype(part.dtype) for part in blank[:3])
    seen = Observation._make([*numbers, blank.pixels])
    new, old = (
        actor.network.distribution.mode(actor.advance(seen, actor.blank_memory(32))[0])
        for actor in (own, saved)
    )
    if not own.spaces.discrete_actions:
        new, old = new.clip(-1, 1), old.clip(-1, 1)
    if np.abs(new - old).max() > _LARGEST_SHIFT:
        raise _unfit("it would choose other actions")


def _transferred(own: Actor, saved: Weights, keeps_values: bool) -> Weights:
    weights = dict(own.weights)
    for name, layer in own.weights.items():
        theirs = saved.get(name) or saved.get(_SAME_LAYER.get(name, name))
        if jax.tree.map(np.shape, theirs) != jax.tree.map(np.shape, layer):
            if not name.startswith(_HEADS_OWN):
                raise _unfit(f"it has no layer {name} of shape {layer[0].shape}")
        elif theirs and (keeps_values or not name.startswith("value")):
            weights[name] = theirs
    if "head_action_dense0" in saved.keys() - weights.keys():
        raise _unfit("its head has hidden layers")
    return weights


def _unfit(reason: str) -> InputError:
    return InputError(
        f"The model given as init does not fit this run's network ({reason}); leave out the "
        "settings of the network, and the run takes the model's."
    )
