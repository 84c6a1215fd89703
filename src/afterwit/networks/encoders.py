"""Convolutional and recurrent encoders. All but `keypoints` are those of OpenAI Baselines."""

import functools
from typing import Any

import numpy as np

from afterwit.core.steps import Array, Inputs
from afterwit.core.tracing import traced
from afterwit.maths.arrays import is_traced
from afterwit.maths.lazy import jax, jnp
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Layers, Orthogonal, Xavier, relu, windows
from afterwit.networks.settings import NetworkSettings
from afterwit.networks.views import View

# Filters, kernel size and stride of each convolution, and the width of the dense layer after them.
_PLAIN = {
    "cnn": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),  # Mnih et al., Nature 518.
    "cnn_small": ([(8, 8, 4), (16, 4, 2)], 128),
}
_IMPALA_CHANNELS, _IMPALA_WIDTH = (16, 32, 32), 256  # Espeholt et al., arXiv 1802.01561.
_KEYPOINTS, _PATCHES, _SHARPNESS = 16, 16, 2.0
GOAL_ESTIMATE = "trunk_goal_estimate"
INPUT_WEIGHTS, RECURRENT_WEIGHTS = "drive", "echo"  # What model files call an LSTM's two layers.


def cnn(
    settings: NetworkSettings, layers: Layers, name: str, x: Tensor, mixing: Array | None = None
) -> Tensor:
    """From [row, height, width, channel] to [row, feature]. It reads `x @ mixing`, if given."""
    if settings.convolutions == "keypoints":
        return _keypoints(layers, name, x, mixing)
    if settings.convolutions == "impala_cnn":
        for index, channels in enumerate(_IMPALA_CHANNELS):
            x, mixing = _impala_stage(layers, f"{name}_stage{index}", x, channels, mixing), None
        x = relu(x).reshape(len(x), -1)
        return relu(layers.dense(f"{name}_dense", x, _IMPALA_WIDTH, Xavier()))
    if settings.convolutions == "conv_only":
        for index, shape in enumerate(np.reshape(settings.convs, (-1, 3)).tolist()):
            x = relu(layers.conv(f"{name}_conv{index}", x, shape, "SAME", Xavier(), mixing))
            mixing = None
        return x.reshape(len(x), -1)
    shapes, width = _PLAIN[str(settings.convolutions)]
    padding = "SAME" if settings.padded_convs else "VALID"

    def convolve(x: Tensor) -> Tensor:
        for index, shape in enumerate(shapes):
            first = None if index else mixing
            x = relu(layers.conv(f"{name}_conv{index}", x, shape, padding, Orthogonal(), first))
        return x

    x = layers.in_pieces(convolve, x)
    return relu(layers.dense(f"{name}_dense", x.reshape(len(x), -1), width, Orthogonal()))


def lstm(
    settings: NetworkSettings,
    layers: Layers,
    name: str,
    x: Tensor,
    episode_start: Tensor,
    state: Tensor,
) -> tuple[Tensor, Tensor]:
    """Runs over [time, env, feature] from `state`. Returns its outputs and its last state."""
    xp, width = x.__array_namespace__(), settings.lstm_units
    is_normalised = str(settings.network).endswith("lnlstm")

    def norm(part: str, values: Tensor) -> Tensor:
        return layers.layer_norm(f"{name}_{part}_norm", values) if is_normalised else values

    def project(part: str, values: Tensor, bias: bool) -> Tensor:
        return norm(part, layers.dense(f"{name}_{part}", values, 4 * width, Orthogonal(1), bias))

    def sigmoid(values: Tensor) -> Tensor:
        return 0.5 + xp.tanh(values / 2) / 2

    def step(state: Tensor, now: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        from_input, starts = now
        state = xp.where(starts[:, None], 0, state)
        cell, hidden = state[:, :width], state[:, width:]
        gates = from_input + project(RECURRENT_WEIGHTS, hidden, bias=False)
        input_gate, forget_gate, output_gate, candidate = (
            gates[:, index * width : (index + 1) * width] for index in range(4)
        )
        cell = sigmoid(forget_gate + traced(settings).forget_bias) * cell
        cell += sigmoid(input_gate) * xp.tanh(candidate)
        hidden = sigmoid(output_gate) * xp.tanh(norm("cell", cell))
        return xp.concatenate([cell, hidden], axis=-1), hidden

    # A layer norm adds its own bias.
    from_inputs = project(INPUT_WEIGHTS, x.reshape(-1, x.shape[-1]), bias=not is_normalised)
    sequence = from_inputs.reshape(*x.shape[:2], -1), episode_start
    # Acting in NumPy compiles nothing, and export, which traces one row's window, takes no loops.
    is_unrolled = isinstance(x, np.ndarray) or len(x) == 1 or (settings.window and x.shape[1] == 1)
    if not is_unrolled:
        state, outputs = jax.lax.scan(step, state, sequence)
        return outputs, state
    each_step = []
    for now in zip(*sequence, strict=True):
        state, output = step(state, now)
        each_step.append(output)
    return xp.stack(each_step), state


def _keypoints(layers: Layers, name: str, x: Tensor, mixing: Array | None) -> Tensor:
    """Where each feature of two small convolutions is: a spatial softmax (arXiv 1504.00702)."""

    def conv(index: int, x: Tensor, size: int, stride: int, mixing: Array | None) -> Tensor:
        """Each map is standardised, or it soon dies or goes flat, and its keypoint stays put."""
        shape = _KEYPOINTS, size, stride
        x = layers.conv(f"{name}_conv{index}", x, shape, "VALID", Orthogonal(2), mixing)
        x = x - x.mean(axis=(1, 2), keepdims=True)
        return x * ((x * x).mean(axis=(1, 2), keepdims=True) + 1e-3) ** -0.5

    side = max(1, min(x.shape[1:3]) // _PATCHES)
    x = conv(1, relu(conv(0, x, side, side, mixing)), 4, 2, None)
    rows, height, width, _ = x.shape
    grid = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    logits = _SHARPNESS * x.reshape(rows, height * width, -1)
    if is_traced(x):
        weights = jax.nn.softmax(logits, axis=1)
    else:
        weights = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    points = weights.transpose(0, 2, 1) @ np.reshape(grid, (2, -1)).T.astype("f4")
    return 2 * points.reshape(rows, -1)


def _impala_stage(
    layers: Layers, name: str, x: Tensor, channels: int, mixing: Array | None
) -> Tensor:
    def conv(part: str, x: Tensor, mixing: Array | None = None) -> Tensor:
        return layers.conv(f"{name}_{part}", x, (channels, 3, 1), "SAME", Xavier(), mixing)

    x = max_pool(conv("in", x, mixing))
    for block in ("first", "second"):
        x = x + conv(f"{block}_b", relu(conv(f"{block}_a", relu(x))))
    return x


def max_pool(images: Tensor) -> Tensor:
    """Over 3 x 3 pixels, at every other one. XLA's own gradient has no repeatable GPU kernel."""
    if not is_traced(images):
        return windows(images, 3, 2, "SAME", -np.inf).max(axis=(4, 5))
    window, strides = (1, 3, 3, 1), (1, 2, 2, 1)
    padding = jax.lax.padtype_to_pads(images.shape, window, strides, "SAME")

    @jax.custom_jvp
    def pool(x: Tensor) -> Tensor:
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, strides, padding)

    @pool.defjvp
    def of_the_first_largest(primals: Any, tangents: Any) -> tuple[Tensor, Tensor]:
        largest, x = pool(*primals), jnp.pad(primals[0], padding, constant_values=-np.inf)
        tangent, chosen = jnp.pad(tangents[0], padding), jnp.zeros_like(largest)
        for row, column in reversed([*np.ndindex(3, 3)]):
            ends = len(x), x.shape[1] - 2 + row, x.shape[2] - 2 + column, x.shape[3]
            value, own = (
                jax.lax.slice(v, (0, row, column, 0), ends, strides) for v in (x, tangent)
            )
            chosen = jnp.where(value == largest, own, chosen)
        return largest, chosen

    return pool(images)


def encode(
    view: View, layers: Layers, name: str, inputs: Inputs, episode_start: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """The convolutions and the LSTM that the network has, if any, over [time, env, ...].

    Returns features as [time * env, feature], and the LSTM's state after the last step.
    """
    preprocessor, xp = view.preprocessor, inputs.vector.__array_namespace__()
    settings, stack = preprocessor.network, preprocessor.settings.frame_stack
    rows, window = episode_start.size, settings.window or 1
    inputs = Inputs._make(
        part.reshape(rows * window, stack, part.shape[-1] // preprocessor.frames) for part in inputs
    )
    if settings.is_own_encoder:
        parts = {part.label: view.part(part, inputs) for part in view.parts}
        parts = {label: part[:, 0] if stack == 1 else part for label, part in parts.items()}
        return layers.own(f"{name}_encoder", parts, None, settings.network), state
    x = view.numbers(inputs)
    if view.pictures:
        seen = xp.concatenate(_seen(view, layers, name, inputs), axis=-1)
        if preprocessor.settings.goal_estimate and name == "trunk":
            # From the pictures alone, since a hindsight goal would give the answer away.
            width = preprocessor.spaces.goal_width
            x = xp.concatenate([layers.dense(GOAL_ESTIMATE, seen, width, Xavier(0.1)), x], axis=-1)
        if x.size and not (settings.is_recurrent or settings.ends_in_mlp):
            # Or actions would be linear in these numbers.
            x = xp.tanh(layers.dense(f"{name}_numbers", x, 64, Orthogonal()))
        x = xp.concatenate([seen, x], axis=-1)
    if settings.window:
        frames = x.reshape(rows, window, -1).transpose(1, 0, 2)
        blank = np.zeros((window, rows), bool), np.zeros((rows, 2 * settings.lstm_units), "f4")
        last = lstm(settings, layers, name, frames, *blank)[0][-1]
        # The window's ends also go round the LSTM. The oldest is often the episode's first frame,
        # which may set the task, and which the LSTM is slowest to learn to keep.
        x = xp.concatenate([last, frames[0], frames[-1]], axis=-1)
    elif settings.is_recurrent:
        steps = x.reshape(*episode_start.shape, -1)
        x, state = lstm(settings, layers, name, steps, episode_start, state)
    return x.reshape(rows, -1), state


def _seen(view: View, layers: Layers, name: str, inputs: Inputs) -> list[Tensor]:
    """Each picture's features. A goal image's are their difference from those of its like."""
    seen: list[Tensor] = []
    for index, part in enumerate(view.pictures):
        first = 2 + image_axis(part.shape)
        image, unit = view.unscaled(part, inputs)
        image = image.__array_namespace__().moveaxis(image, (first, first + 1), (1, 2))
        alike = [i for i, other in enumerate(view.pictures[:index]) if other.shape == part.shape]
        twin = alike[-1] if alike and part.path == ("desired_goal",) else index
        image = image.reshape(*image.shape[:3], -1)
        own = view.preprocessor.settings
        mixing = _stressing_motion(own.frame_stack, own.motion_gain, image.shape[-1]) / unit
        features = cnn(view.preprocessor.network, layers, f"{name}_image{twin}", image, mixing)
        seen.append(features if twin == index else features - seen[twin])
    return seen


@functools.cache  # Acting in NumPy asks at every step.
def _stressing_motion(frames: int, gain: float, channels: int) -> Array:
    """The matrix that multiplies each frame's difference from their mean by `motion_gain`."""
    mean = np.full((frames, frames), 1 / frames)
    return np.kron(mean + gain * (np.eye(frames) - mean), np.eye(channels // frames)).astype("f4")


def image_axis(shape: tuple[int, ...]) -> int:
    """Where height and width begin. Any other axes are channels."""
    areas, is_square = np.multiply(shape[:-1], shape[1:]), np.equal(shape[:-1], shape[1:])
    # A board may have more channels than squares along its side.
    return int(np.argmax(is_square if len(shape) == 3 and is_square.any() else areas))
