"""Choosing a network for an env's observations, and building it."""

from fractions import Fraction

from afterwit.additions import lists, objects
from afterwit.additions.features import Features, FeatureSettings
from afterwit.algorithms.learner import Learner
from afterwit.core import cores, memory
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.goals.task import Goals
from afterwit.maths.allreduce import AllReduce
from afterwit.networks import heads, runtime
from afterwit.networks.chunks import USUAL_LENGTH, Chunks
from afterwit.networks.inputs import InputSettings, Preprocessor
from afterwit.networks.network import Network
from afterwit.networks.settings import NetworkSettings
from afterwit.ranks.group import Group
from afterwit.training import images
from afterwit.training.probe import Probe

_WINDOW = 16


def resolve(settings: Settings, learner: Learner, found: Probe, notices: list[str]) -> Settings:
    """Fills in what is automatic about the network and its inputs."""
    spaces, settings = found.spaces, images.for_env(settings, learner, found)
    settings = images.for_images(settings, learner, spaces, notices)
    settings = images.for_critic(settings, learner, spaces)
    settings = images.for_goal_estimate(settings, learner, spaces)
    own, inputs = settings[NetworkSettings], settings[InputSettings]
    if isinstance(own.hidden, tuple):
        if own.is_own:
            raise InputError("With a network of your own, hidden must be one number.")
        if own.layers != len(own.hidden) and settings.was_asked("layers"):
            raise InputError(f"hidden lists {len(own.hidden)} layers, and layers is {own.layers}.")
        settings = settings.replace(layers=len(own.hidden))

    is_flat = own.is_own and not own.is_own_encoder
    if (chunk := settings.values().get("chunk", 1)) != 1 and (spaces.discrete_actions or is_flat):
        if chunk and is_flat:
            raise InputError("chunk needs a built-in network, or an Encoder of your own.")
        settings = settings.replace(chunk=1)
    window = own.lstm_window
    if own.is_recurrent and not (learner.on_policy and learner.carries_rnn_state):
        if window == 0:
            raise InputError(
                "lstm_window must be at least 1; only ppo, a2c and acer carry a state."
            )
        window = window or _WINDOW
    if (window or 1) * inputs.frame_stack > images.MOST_FRAMES:
        raise InputError(f"lstm_window times frame_stack must be at most {images.MOST_FRAMES}.")
    scales = inputs.scale_images
    if scales is None:
        scales = any(image.byte_range != (0, 255) for image in spaces.images)
    settings = settings.replace(lstm_window=window or 0, scale_images=scales)
    if own.head_norm and not own.head_layers and not learner.on_policy:
        settings = settings.replace(head_layers=(64,))
    opens_layers = settings.is_on("normalise_returns") and settings.is_on("pop_art")
    if own.is_own and (opens_layers or settings.is_on("critic_l2")):
        raise InputError("critic_l2 and pop_art must see the layers, so not in your own network.")
    has_critic = learner.on_policy or learner.head in heads.BOUNDED
    return images.for_small_codes(settings, found).knowing(
        convolves=own.convolutions,
        critic_may_see=has_critic and (spaces.images or own.convolutions),
    )


def bind(
    learner: Learner, settings: Settings, spaces: Spaces, goals: Goals | None, group: Group
) -> Learner:
    """Starts JAX, and gives the learner its network and its additions."""
    objects.require_no_obstacle(settings)
    features, precision = settings[FeatureSettings], ()
    if features.goal_direction and goals and goals.tolerance is not None:
        precision = tuple((1 / goals.tolerance).tolist())
    records = settings[InputSettings], settings[NetworkSettings]
    preprocessor = Preprocessor(spaces, *records, Features(features, precision))

    threads = cores.for_learning() if settings.values().get("overlap") else cores.available()
    if learner.on_policy and not preprocessor.may_convolve:
        threads = 1  # More cost a small dense network more than they save.
    if preprocessor.may_convolve:
        memory.reuse_large_blocks()
    runtime.start_jax(threads)
    envs = settings.values().get("num_envs", 1) if learner.on_policy else 1  # Ranks share them out.
    allreduce = (
        AllReduce(group.total, Fraction(group.share(envs), envs)) if group.size > 1 else AllReduce()
    )
    length = settings.values().get("chunk", 1) or USUAL_LENGTH
    chunks = Chunks(length, length, spaces.action_width) if length > 1 else None
    network = Network(preprocessor, learner.head, learner.value_width(spaces), chunks)
    return learner.bind(
        settings, network, allreduce, **lists.for_a_learner(learner, settings, spaces)
    )
