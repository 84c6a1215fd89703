"""Starting a run from a saved model."""

import dataclasses
from typing import TypeVar

from afterwit.core.errors import InputError
from afterwit.networks.policy import Policy
from afterwit.networks.stochastic import StochasticActor
from afterwit.training import runtime

A = TypeVar("A", bound=StochasticActor)


def taking_over(own: A, policy: Policy) -> A:
    """`own`, with the model's weights and normaliser."""
    saved = policy._actor
    saved.spaces.require_same(own.spaces)
    try:
        if not isinstance(saved, StochasticActor):
            raise ValueError("it is an off-policy algorithm's")
        if type(saved) is not type(own):
            raise ValueError(f"it is {policy.info.get('algorithm')}'s")
        if saved.settings != own.settings:
            raise ValueError(f"it has {saved.settings}")
        theirs, ours = (actor.network.settings for actor in (saved, own))
        if (theirs.activation, theirs.convs) != (ours.activation, ours.convs):
            raise ValueError(f"it has {theirs}")
        if (head := getattr(saved.network, "head", None)) != getattr(own.network, "head", None):
            raise ValueError(f"it has {head}")
        weights = saved.weights
        if policy.info.get("algorithm") == "bc":  # It has learned no values.
            weights = {n: w for n, w in weights.items() if not n.startswith("value")}
            weights |= {n: w for n, w in own.weights.items() if n.startswith("value")}
        weights = runtime.from_arrays(own.weights, runtime.to_arrays(weights))
    except (KeyError, ValueError) as error:
        raise unfit_model(error, policy) from None
    return dataclasses.replace(own, moments=saved.moments, weights=weights)


def unfit_model(reason: Exception, policy: Policy) -> InputError:
    advice = "use the settings that it was trained with"
    if policy.info.get("algorithm") == "bc":
        advice += " and an on-policy algorithm, or else pass its demos to this run"
    return InputError(
        f"The model given as init does not fit this run's networks ({reason}); {advice}."
    )
