"""Heads: from an encoder's features to the outputs that describe an action."""

from typing import Any, Literal

from afterwit.core.spaces import Spaces
from afterwit.maths import distributions
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Initialiser, Layers, Orthogonal, Xavier
from afterwit.networks.settings import NetworkSettings

# "stochastic" is categorical for discrete actions, and Gaussian for the others.
Head = Literal["deterministic", "squashed_gaussian", "stochastic", "q_values"]
BOUNDED: tuple[Head, ...] = ("deterministic", "squashed_gaussian")  # By tanh, to -1 and 1.


def distribution(head: Head, spaces: Spaces) -> Any:
    """How the head's outputs become an action."""
    if head == "squashed_gaussian":
        return distributions.SquashedGaussian(spaces.action_width)
    if spaces.discrete_actions and head != "q_values":
        return distributions.Categorical(spaces.action_classes)
    if head == "stochastic":
        return distributions.Gaussian(spaces.action_width)
    return distributions.Deterministic(is_greedy=head == "q_values")


def output_width(head: Head, spaces: Spaces) -> int:
    return sum(spaces.action_classes) or spaces.action_width * (1 + (head != "deterministic"))


def outputs(
    head: Head, settings: NetworkSettings, spaces: Spaces, layers: Layers, features: Tensor
) -> Tensor:
    if head == "q_values":
        return _q_values(settings, layers, features, spaces.action_classes[0])
    init = initialiser(settings, settings.output_scale)
    width = sum(spaces.action_classes) or spaces.action_width
    mean_or_logits = layers.dense("action", features, width, init)
    if not spaces.discrete_actions:
        mean_or_logits = _for_head(head, settings.action_output, mean_or_logits)
    if head == "deterministic" or spaces.discrete_actions:
        return mean_or_logits
    if head == "stochastic":
        log_deviation = layers.vector("deviation", features, width)
    else:
        log_deviation = layers.dense("state_deviation", features, width, init)
    return features.__array_namespace__().concatenate([mean_or_logits, log_deviation], axis=-1)


def initialiser(settings: NetworkSettings, *gain: float) -> Initialiser:
    return Xavier(*gain) if settings.weight_init == "xavier" else Orthogonal(*gain)


def _for_head(head: Head, action_output: str, x: Tensor) -> Tensor:
    """A layer that was trained under another head gives the actions that it gave there."""
    xp = x.__array_namespace__()
    if head not in BOUNDED:
        return xp.tanh(x) if action_output == "tanh" else x
    if action_output != "linear":
        return x
    inside = xp.minimum(xp.maximum(x, -0.999), 0.999)  # Beyond it, a slope of 1 keeps a gradient.
    return (xp.log(1 + inside) - xp.log(1 - inside)) / 2 + (x - inside)


def _q_values(settings: NetworkSettings, layers: Layers, features: Tensor, actions: int) -> Tensor:
    def stream(name: str, outputs: int) -> Tensor:
        x = features
        for index, width in enumerate(settings.head_layers):
            x = layers.dense(f"{name}_dense{index}", x, width, Xavier())
            x = layers.layer_norm(f"{name}_norm{index}", x) if settings.head_norm else x
            x = x.__array_namespace__().maximum(x, 0)
        return layers.dense(name, x, outputs, initialiser(settings, settings.output_scale))

    q = stream("head_action", actions)
    if settings.dueling:  # Wang et al., arXiv 1511.06581, equation 9.
        q += stream("head_state", 1) - q.mean(axis=-1, keepdims=True)
    return q
