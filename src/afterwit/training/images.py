"""Fitting a run's settings to cameras, goal images, privileged critics and memory."""

import numpy as np

from afterwit.additions.cameras import CameraSettings
from afterwit.algorithms.ddpg import DDPG
from afterwit.algorithms.learner import Learner
from afterwit.core.errors import InputError, unknown
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces, single_spaces
from afterwit.core.spaces.parts import Part, places
from afterwit.data.demonstrations import scales_frames
from afterwit.maths.images import automatic_size
from afterwit.networks import heads
from afterwit.networks.encoders import image_axis
from afterwit.networks.inputs import InputSettings, Preprocessor, pictures_in
from afterwit.networks.settings import NetworkSettings
from afterwit.training.probe import Probe

_SMALLEST = {"cnn": 36, "keypoints": 24}  # Pixels a side, for the network to be chosen by itself.
_SIZE_AS_NUMBERS = 16
_LONGEST_WHOLE_WINDOW, MOST_FRAMES = 64, 250
_FRAME_BYTES = 1_300_000_000
# Convolutions and LSTMs cost far more than dense layers, so their defaults are at most these.
_COSTLY = {"batch_size": 64, "updates_per_step": 0.4}
_LSTM_WIDTH = 32
_LEAST_UNIT, _LARGEST_CODE = 8, 31


def for_env(settings: Settings, learner: Learner, found: Probe) -> Settings:
    """Fills in what needs more of the env than its `Spaces`."""
    network, inputs, spaces = settings[NetworkSettings], settings[InputSettings], found.spaces
    limit, shape = found.time_limit, spaces.goal_shape or ()
    if network.is_recurrent and not (learner.on_policy and learner.carries_rnn_state):
        longest = MOST_FRAMES if found.starts_with_a_cue else _LONGEST_WHOLE_WINDOW
        if network.lstm_window is None and limit and limit < longest:
            settings = settings.replace(
                lstm_window=min(limit + 1, MOST_FRAMES // inputs.frame_stack)
            )
        if not (network.lstm_width or learner.on_policy or network.convolutions):
            settings = settings.replace(lstm_width=_LSTM_WIDTH)
    are_images = len(shape) > 1 and single_spaces(found.env)[0]["desired_goal"].dtype == np.uint8
    if inputs.goal_images and not are_images:
        raise InputError("goal_images needs goals that are arrays of bytes with two or more axes.")
    if inputs.goal_images is None:
        is_auto = network.network is None and inputs.image_size is None
        is_large = are_images and _side(Part((), shape)) >= _SMALLEST[_convolutions_for(learner)]
        can_see = is_auto or network.convolutions or network.is_own_encoder
        settings = settings.replace(
            goal_images=bool(is_large and can_see and not learner.on_policy)
        )
    return settings


def for_images(
    settings: Settings, learner: Learner, spaces: Spaces, notices: list[str]
) -> Settings:
    """Chooses the encoder, and how large images are kept."""
    inputs, has_critics = settings[InputSettings], learner.head in heads.BOUNDED
    goals = spaces.goal_parts if inputs.goal_images else []
    sides = [_side(part) for part in ([*spaces.images, *goals] or pictures_in(spaces))]
    if settings[NetworkSettings].network is None:
        name = _convolutions_for(learner)
        are_large = [side >= _SMALLEST[name] for side in sides]
        if any(are_large) and not all(are_large):
            notices.append(f"An image is too small for {name}, so network is mlp; try impala_cnn.")
        convolves = are_large and all(are_large) and inputs.image_size is None
        settings = settings.replace(network=name if convolves else "mlp")
    own = settings[NetworkSettings]
    if inputs.image_size is None:
        longest = max((max(part.shape) for part in spaces.images), default=0)
        shrinks = scales_frames(settings) or (own.convolutions == "keypoints" and not goals)
        if shrinks and (size := automatic_size(longest)):
            settings = settings.replace(image_size=size)
        elif has_critics and not (own.convolutions or own.is_own_encoder):
            settings = settings.replace(image_size=_SIZE_AS_NUMBERS)
    if goals:
        settings = _without(
            settings, "goals are images", relative_goals=False, goal_direction=False
        )
    if own.is_own_encoder:
        plain = dict.fromkeys(
            ("relative_goals", "goal_direction", "magnify_inputs", "tip_offset"), False
        )
        settings = _without(
            settings, "your encoder gets each part", achieved_goal_input=True, **plain
        )
    return settings


def for_small_codes(settings: Settings, found: Probe) -> Settings:
    """A grid of small codes may declare 0 to 255, and would then be all but black to a network."""
    if settings[InputSettings].image_units is not None:
        return settings
    units = []
    if found.played and found.spaces.images and not settings[InputSettings].scale_images:
        pixels = found.played.steps.next_observation.pixels
        largest = (int(pixels[:, at].max()) for at in places(found.spaces.images).values())
        units = [max(one, _LEAST_UNIT) if 0 < one <= _LARGEST_CODE else 255 for one in largest]
    return settings.replace(image_units=units if set(units) - {255} else ())


def for_critic(settings: Settings, learner: Learner, spaces: Spaces) -> Settings:
    inputs, keys = settings[InputSettings], {part.key for part in spaces.parts}
    if not inputs.critic_only:
        if inputs.critic_images is False and not (spaces.state or spaces.goal_shape):
            raise InputError("Without critic_images, the critic would see nothing of this env.")
        return settings
    if not (learner.on_policy or learner.head in heads.BOUNDED):
        raise InputError("critic_only needs a critic apart from the policy, and dqn has none.")
    for key in set(inputs.critic_only) - keys:
        if keys == {None}:
            raise InputError("critic_only names keys, so the observation must be a Dict.")
        raise unknown("critic_only key", key, filter(None, keys))
    if keys <= set(inputs.critic_only):
        raise InputError("critic_only leaves the policy nothing to see.")
    if spaces.action_mask == "observation" and "action_mask" in inputs.critic_only:
        raise InputError("critic_only cannot hold action_mask, which the policy needs.")
    if learner.on_policy:
        if settings[NetworkSettings].value_network == "shared" and settings.was_asked(
            "value_network"
        ):
            raise InputError("critic_only needs a value_network that is separate.")
        settings = settings.replace(value_network="separate")
    if inputs.critic_images is None:  # An encoder of the user's may count on its camera.
        return settings.replace(critic_images=settings[NetworkSettings].is_own_encoder)
    return settings


def for_goal_estimate(settings: Settings, learner: Learner, spaces: Spaces) -> Settings:
    inputs = settings[InputSettings]
    has_camera = any(part.key not in inputs.critic_only for part in pictures_in(spaces))
    is_asked = settings.was_asked("goal_estimate") and learner.head in heads.BOUNDED
    learns_it = isinstance(learner, DDPG) or (is_asked and "data" not in settings.rules)
    inherits_it = inputs.goal_estimate and not settings.was_asked("goal_estimate")  # From init.
    needs = {
        "her, ddpg, td3, sac or tqc": learns_it or inherits_it,
        "a camera that built-in convolutions read": has_camera
        and settings[NetworkSettings].convolutions,
        "an achieved_goal of numbers that is critic_only": "achieved_goal" in inputs.critic_only
        and not inputs.goal_images,
        "relative_goals or achieved_goal_input": inputs.relative_goals
        or inputs.achieved_goal_input,
    }
    missing = [need for need, is_met in needs.items() if not is_met]
    if missing and inputs.goal_estimate:
        raise InputError(f"goal_estimate needs {missing[0]}.")
    return settings.replace(goal_estimate=not missing and inputs.goal_estimate is not False)


def for_replay(settings: Settings, spaces: Spaces) -> Settings:
    """Sizes the random shifts, and in a new run keeps costly networks within two cores' means."""
    network = settings[NetworkSettings]
    images = Preprocessor(spaces, settings[InputSettings], network).images
    sees_images = bool(images and (network.convolutions or network.is_own_encoder))
    settings = settings.knowing(encodes_images=sees_images)
    shift = settings[CameraSettings].image_shift if sees_images else 0
    if settings[CameraSettings].image_shift is not None and not settings.was_asked("image_shift"):
        return settings.replace(
            image_shift=shift
        )  # A saved run, or a preset that knows its images.
    if shift is None:
        side = min(map(_side, images))
        # Keypoints seldom overfit, and a larger shift blurs where they say that things are.
        shift = round(side / 64) if network.convolutions == "keypoints" else side // 32
    limits = dict(_COSTLY) if sees_images or network.convolutions or network.window else {}
    if sees_images:  # Goal images share their rows with a camera of the same size.
        limits["buffer_size"] = max(10_000, _FRAME_BYTES // sum({part.width for part in images}))
    values = settings.values()
    lowered = {n: min(values[n], most) for n, most in limits.items() if not settings.was_asked(n)}
    return settings.replace(image_shift=shift, **lowered)


def _without(settings: Settings, reason: str, **values: bool) -> Settings:
    settings.ignore(reason, *values)
    return settings.replace(**values)


def _convolutions_for(learner: Learner) -> str:
    return "keypoints" if learner.head in heads.BOUNDED else "cnn"


def _side(image: Part) -> int:
    return min(image.shape[image_axis(image.shape) :][:2])
