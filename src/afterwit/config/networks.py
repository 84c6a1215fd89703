"""Choosing a network for an env's observations, and building it."""

from fractions import Fraction

from afterwit.additions import objects
from afterwit.additions.features import ExtraFeatures, FeatureSettings
from afterwit.algorithms.learner import Learner
from afterwit.config import senses
from afterwit.config.run_settings import RunSettings
from afterwit.core import cores, memory
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.envs.masks import MaskSettings
from afterwit.goals.task import Goals
from afterwit.maths.allreduce import AllReduce
from afterwit.networks import heads, runtime
from afterwit.networks.inputs import InputSettings
from afterwit.networks.network import Network
from afterwit.networks.settings import NetworkSettings
from afterwit.ranks.group import Group

RECORDS = (NetworkSettings, InputSettings, MaskSettings, FeatureSettings)
_WINDOW = 16


def resolve(settings: Settings, learner: Learner, spaces: Spaces, notices: list[str]) -> Settings:
    """Fills in what is automatic about the network and its inputs."""
    settings = senses.for_images(settings, learner, spaces, notices)
    settings = senses.for_critic(settings, learner, spaces)
    settings = senses.for_goal_estimate(settings, learner, spaces)
    own, inputs = settings[NetworkSettings], settings[InputSettings]
    if isinstance(own.hidden, tuple):
        if own.is_own:
            raise InputError("With a network of your own, hidden must be one number.")
        if own.layers != len(own.hidden) and settings.was_asked("layers"):
            raise InputError(f"hidden lists {len(own.hidden)} layers, and layers is {own.layers}.")
        settings = settings.replace(layers=len(own.hidden))

    settings[FeatureSettings].geometry.require_width(spaces.zeros().desired_goal.size)
    settings[FeatureSettings].objects.require_widths(spaces.state_width, spaces.goal_width)

    window = own.lstm_window
    if own.is_recurrent and not (learner.on_policy and learner.carries_rnn_state):
        if window == 0:
            raise InputError(
                "lstm_window must be at least 1; only ppo, a2c and acer carry a state."
            )
        window = window or _WINDOW
    if (window or 1) * inputs.frame_stack > senses.MOST_FRAMES:
        raise InputError(f"lstm_window times frame_stack must be at most {senses.MOST_FRAMES}.")
    scales = inputs.scale_images
    if scales is None:
        scales = any(image.byte_range != (0, 255) for image in spaces.images)
    settings = settings.replace(lstm_window=window or 0, scale_images=scales)
    _mark_idle(settings, learner, spaces)
    return settings


def bind(
    learner: Learner,
    settings: Settings,
    spaces: Spaces,
    goals: Goals | None,
    group: Group,
    envs: int = 1,
) -> Learner:
    """Starts JAX, and gives the learner its network. Ranks share out `envs`."""
    objects.require_no_obstacle(settings)
    features, precision = settings[FeatureSettings], ()
    if features.goal_direction and goals and goals.tolerance is not None:
        precision = tuple((1 / goals.tolerance).tolist())
    preprocessor = ExtraFeatures(
        spaces,
        settings[InputSettings],
        settings[NetworkSettings],
        precision,
        features.magnify_inputs,
        features.geometry,
        features.objects,
    )

    threads = cores.for_learning() if settings.values().get("overlap") else cores.available()
    if learner.on_policy and not preprocessor.may_convolve:
        threads = 1  # More cost a small dense network more than they save.
    if preprocessor.may_convolve:
        memory.reuse_large_blocks()
    runtime.start_jax(threads, settings[RunSettings].device, group.local_rank)
    allreduce = (
        AllReduce(group.total, Fraction(group.share(envs), envs)) if group.size > 1 else AllReduce()
    )
    return learner.bind(
        settings, Network(preprocessor, learner.head, learner.value_width(spaces)), allreduce
    )


def _mark_idle(settings: Settings, learner: Learner, spaces: Spaces) -> None:
    own, idle = settings[NetworkSettings], settings.mark_idle
    because = f"network is {'your own' if own.is_own else own.network}"
    has_critic = learner.head in heads.BOUNDED  # Which is dense after any encoder.
    if not own.ends_in_mlp and (own.is_own or not has_critic):
        idle(because, "layers", "activation", "layer_norm", "learned_norm", "critic_norm")
        if has_critic or not own.is_own:
            idle(because, "hidden", *["output_scale", "weight_init"] * has_critic)
    elif own.layer_norm:
        idle("layer_norm is on", "critic_norm")
    else:
        idle("layer_norm is off", "learned_norm")
    if own.network != "conv_only":
        idle(because, "convs")
    if own.convolutions not in ("cnn", "cnn_small"):
        idle(because, "padded_convs")
    if not own.convolutions:
        idle(because, "motion_gain")
    elif settings[InputSettings].frame_stack == 1:
        idle("frame_stack is 1", "motion_gain")
    if not own.is_recurrent:
        idle(because, "lstm_width", "lstm_window", "forget_bias")
    if not (has_critic or learner.on_policy) or not (spaces.images or own.convolutions):
        idle("no critic sees a camera", "critic_images")
    if not own.head_layers:
        idle("head_layers is empty", "head_norm")
    if spaces.discrete_actions:
        idle("the env's actions are discrete", "initial_deviation")
    else:
        idle("the env's actions are continuous", "action_mask")
    if not spaces.images:
        idle("the env shows no image", "image_size", "scale_images")
    if spaces.goal_shape is None:
        idle("the env has no goals", "relative_goals", "achieved_goal_input", "goal_direction")
        if not spaces.state and settings[InputSettings].image_size is None:
            idle("the env shows only images", "normalise_inputs", "input_clip")
