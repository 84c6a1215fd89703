"""Policies with random weights and moments, for any spaces."""

import types

import numpy as np

from afterwit.config.algorithms import ALGORITHMS, find
from afterwit.config.sources import resolve
from afterwit.core.settings import build
from afterwit.core.spaces import Spaces
from afterwit.envs.make import EnvSource
from afterwit.formats.policy import Policy
from afterwit.maths.moments import Moments
from afterwit.networks.actor import Actor
from afterwit.networks.inputs import InputSettings, Preprocessor
from afterwit.networks.network import Network
from afterwit.networks.settings import NetworkSettings
from afterwit.ranks.group import ALONE
from afterwit.training.parts import Parts


def squashed(observations, actions, network="mlp", **options):
    values = {
        **ALGORITHMS["sac"].defaults,
        "image_size": 16,
        "network": network,
        "output_scale": 1,
        **options,
    }
    return _policy(observations, actions, "squashed_gaussian", 0, values)


def stochastic(observations, actions, network="mlp", frames=1, values="shared", **options):
    options |= {"network": network, "value_network": values, "frame_stack": frames}
    # With a small output scale, the action would hardly depend on the observation.
    return _policy(
        observations, actions, "stochastic", 1, {"input_clip": 2, "output_scale": 1, **options}
    )


def _policy(observations, actions, head, value_width, values):
    rng = np.random.default_rng(0)
    spaces = Spaces.of(types.SimpleNamespace(observation_space=observations, action_space=actions))
    records = build(InputSettings, values), build(NetworkSettings, values)
    preprocessor = Preprocessor(spaces, *records)
    network = Network(preprocessor, head, value_width)
    weights = network.init(rng)
    for layer in weights.values():
        layer[-1] = layer[-1] + rng.normal(0, 0.03, layer[-1].shape).astype("f4")
    mean, variance = rng.uniform(0.1, 0.6, (2, len(preprocessor.initial_moments().mean)))
    return Policy(Actor(network, Moments(np.ones(()), mean, variance), weights), {})


def parts_of(stack, algorithm, env, **settings):
    """All that a run is made of, with no folder and no training."""
    chosen, source = find(algorithm), EnvSource(env)
    source, resolved = source.prepared(resolve(algorithm, chosen, source, None, {}, settings))
    return Parts.build(stack, chosen, source, resolved, ALONE)
