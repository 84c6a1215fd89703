import typing

import gymnasium as gym
import jax
import numpy as np
import optax
import pytest
from gymnasium import spaces

import afterwit
from afterwit.core.steps import Inputs
from afterwit.networks.encoders import image_axis
from afterwit.networks.layers import Layers, Orthogonal
from afterwit.networks.runtime import one_blas_thread
from afterwit.networks.settings import Name
from afterwit.networks.views import View
from on_policy import build, driver_for, policy_of, prepared, rng
from toy_envs import small_network
from toy_tasks import Odd

# Baselines' layers on 84 x 84 x 4, counted by hand.
LSTM, LAYER_NORMS = (512 + 128 + 1) * 512, 2 * (512 + 512 + 128) - 512
CNN = 257 * 32 + 513 * 64 + 577 * 64 + 3137 * 512
IMPALA = 37 * 16 + 4 * 145 * 16 + 145 * 32 + 9 * 289 * 32 + (11 * 11 * 32 + 1) * 256
SIZES = {
    "cnn": CNN,
    "cnn_small": 257 * 8 + 129 * 16 + 1297 * 128,
    "conv_only": CNN - 3137 * 512,
    "impala_cnn": IMPALA,
    "cnn_lstm": CNN + LSTM,
    "cnn_lnlstm": CNN + LSTM + LAYER_NORMS,
    "impala_cnn_lstm": IMPALA + 513 * 1024,
}


def showing(*shape, dtype=np.uint8):
    return lambda: Odd(spaces.Discrete(3), spaces.Box(0, 255, shape, dtype))


@pytest.mark.parametrize("network", SIZES)
def test_the_sizes_on_atari_frames(network):
    with one_blas_thread():  # As in a run, or drawing orthogonal weights takes very long.
        weights = driver_for("a2c", showing(84, 84), network=network, frame_stack=4).state.weights
    trunk = [layer for name, layer in weights.items() if name.startswith("trunk")]
    assert sum(part.size for part in jax.tree.leaves(trunk)) == SIZES[network]


def test_padded_convolutions_take_a_small_image():
    driver = driver_for("a2c", showing(12, 12), network="cnn_small", padded_convs=True)
    weights, _ = driver.state.weights["trunk_image0_dense"]
    assert weights.shape == (2 * 2 * 16, 128)  # Strides of 4 and 2 leave 3, and then 2, a side.


@pytest.mark.parametrize("network", [*typing.get_args(Name), small_network])
def test_acting_step_by_step_gives_what_learning_sees(network):
    """Across an episode's end, with a state that is not blank, and so in NumPy as in JAX."""
    more = {"num_envs": 1, "rollout_length": 12, "value_network": "separate", "frame_stack": 2}
    side = 36 if network in ("cnn", "cnn_small", "cnn_lstm", "cnn_lnlstm") else 6
    a2c, state, rollout = prepared("a2c", showing(side, side), network=network, **more)
    later = jax.tree.map(lambda values: values[3:], rollout)
    outputs = jax.jit(a2c.outputs)(state.weights, later)
    assert later.episode_start.sum() == 1
    assert np.ptp(later.behaviour, axis=0).min() > 1e-5
    np.testing.assert_allclose(outputs.policy, later.behaviour, atol=1e-7)


def test_first_weights_are_orthogonal_and_every_head_exists():
    weights = driver_for("ppo", "CartPole-v1", hidden=2).state.weights
    for name, gain in {"trunk_dense0": 2**0.5, "action": 0.01, "value": 1}.items():
        gram = weights[name][0].T @ weights[name][0]
        np.testing.assert_allclose(gram / gain**2, np.eye(len(gram)), atol=1e-5)


def test_channels_may_come_first_or_last_and_be_bytes_or_floats():
    image, outputs = rng().integers(256, size=(20, 20, 3), dtype=np.uint8), []
    for pixels in (image, image.transpose(2, 0, 1), np.float32(image / 255)):
        actor = driver_for(
            "a2c", showing(*pixels.shape, dtype=pixels.dtype), network="cnn_small"
        ).test_actor()
        flat = actor.spaces.flatten(pixels[None])
        inputs = Inputs(flat.state.astype("f4"), flat.pixels)
        outputs.append(actor.run(inputs, values=True).values)
    np.testing.assert_allclose(outputs[1:], [outputs[0]] * 2, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "axis"), [((7, 7, 20), 0), ((20, 7, 7), 1), ((3, 60, 80), 1), ((3, 3, 60, 80), 2)]
)
def test_which_axes_are_height_and_width(shape, axis):
    assert image_axis(shape) == axis


def test_blank_inputs_do_not_explode_the_gradient_of_lnlstm():
    a2c, state, rollout = prepared(
        "a2c", "toy_tasks:FixedSequence-v0", network="lnlstm", lstm_width=32
    )
    rollout = rollout._replace(inputs=jax.tree.map(np.zeros_like, rollout.inputs))
    gradients = jax.jit(jax.grad(lambda weights: a2c.outputs(weights, rollout).values.mean()))
    assert optax.tree.norm(gradients(state.weights)) < 1000


def test_a_policy_remembers_each_row_until_it_is_reset():
    policy = policy_of(driver_for("ppo", "Pendulum-v1", network="lstm", frame_stack=2))
    first, second = rng().normal(size=(2, 2, 3))
    fresh = policy.act(second)
    policy.reset()
    policy.act(first)
    policy.reset([True, False])
    then = policy.act(second)
    assert (then[0] == fresh[0], then[1] == fresh[1]) == (True, False)
    with pytest.raises(afterwit.InputError, match="call reset"):
        policy.act(first[0])


def test_actions_can_be_drawn_where_there_is_a_distribution(short_run):
    policy, seen = (
        policy_of(driver_for("ppo", "Pendulum-v1", initial_deviation=0.1)),
        np.zeros((4000, 3)),
    )
    assert policy.act(seen, deterministic=False, rng=rng()).std() == pytest.approx(0.2, rel=0.05)
    assert policy.act(seen).std() == 0
    goals = dict.fromkeys(("observation", "achieved_goal", "desired_goal"), (0, 0))
    with pytest.raises(afterwit.InputError, match="no distribution"):
        short_run.policy.act(goals, deterministic=False)


@pytest.mark.parametrize("network", ["cnn_small", "conv_only", "impala_cnn", "keypoints"])
def test_motion_gain_is_the_same_as_stressing_the_frames(network):
    env, frames = showing(20, 20, 3, dtype=np.float32), rng().normal(size=(2, 4, 1200))
    still, outputs = frames.mean(axis=1, keepdims=True), []
    for gain, seen in ((3, frames), (1, still + 3 * (frames - still)), (1, frames)):
        driver = driver_for("a2c", env, network=network, frame_stack=4, motion_gain=gain)
        inputs = Inputs(np.float32(seen.reshape(2, -1)), np.zeros((2, 0), np.uint8))
        outputs.append(driver.test_actor().run(inputs).policy)
    np.testing.assert_allclose(outputs[0], outputs[1], atol=1e-4 * np.abs(outputs[1]).max())
    assert not np.allclose(outputs[0], outputs[2], rtol=0.01)


@pytest.mark.parametrize("settings", [{"network": "mlp", "frame_stack": 2}, {"network": "cnn"}])
def test_motion_gain_gets_a_notice_where_it_would_do_nothing(settings):
    _, resolved = build("a2c", showing(36, 36), motion_gain=2, **settings)
    assert "motion_gain has no effect" in "".join(resolved.notices())


@pytest.mark.parametrize(
    ("filters", "size", "stride"), [(8, 8, 4), (32, 8, 4), (2, 6, 2), (5, 3, 3)]
)
def test_each_way_to_convolve_gives_the_plain_sums(filters, size, stride):
    draw = rng().normal
    x, mixing = draw(size=(2, 21, 18, 5)), draw(size=(5, 5))
    kernel, bias = draw(size=(5, size, size, filters)), np.arange(filters)
    layers = Layers({"conv": [kernel.reshape(-1, filters), bias]}, {})
    found = layers.conv("conv", x, (filters, size, stride), "VALID", Orthogonal(), mixing)
    windows = np.lib.stride_tricks.sliding_window_view(x @ mixing, (size, size), axis=(1, 2))
    plain = np.einsum("rhwcij,cijf->rhwf", windows[:, ::stride, ::stride], kernel) + bias
    np.testing.assert_allclose(found, plain, atol=1e-3)


@pytest.mark.parametrize("padding", ["VALID", "SAME"])
@pytest.mark.parametrize(("filters", "stride", "channels"), [(8, 4, 4), (32, 4, 3), (2, 2, 3)])
def test_compiled_convolutions_of_bytes_are_xlas_own(filters, stride, channels, padding):
    x, size = rng().integers(256, size=(3, 21, 18, channels), dtype=np.uint8), 2 * stride
    kernel = rng().normal(0, 1e-3, (channels, size, size, filters)).astype("f4")

    def ours(kernel, x):
        layers = Layers({"conv": [kernel.reshape(-1, filters), 0]}, {})
        return layers.conv("conv", x, (filters, size, stride), padding, Orthogonal())

    def plain(kernel, x):
        layout = {"dimension_numbers": ("NHWC", "IHWO", "NHWC")}
        return jax.lax.conv_general_dilated(x.astype("f4"), kernel, [stride] * 2, padding, **layout)

    def with_gradient(conv):
        outputs, pull_back = jax.vjp(lambda kernel: conv(kernel, jax.numpy.asarray(x)), kernel)
        return outputs, pull_back(outputs / 1e4)[0]

    for found, wanted in zip(*map(with_gradient, (jax.jit(ours), plain)), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_values_in_pieces_are_those_of_the_whole_rollout():
    shape = {"num_envs": 3, "rollout_length": 23}
    ppo, state, rollout = prepared("ppo", showing(20, 20), network="cnn_small", **shape)
    whole = jax.jit(ppo.outputs)(state.weights, rollout).values
    assert np.ptp(whole, axis=0).min() > 1e-3
    np.testing.assert_allclose(jax.jit(ppo.values)(state.weights, rollout), whole, atol=1e-6)


def test_a_large_batch_gives_each_row_what_it_gets_alone():
    actor = driver_for("a2c", showing(20, 20), network="cnn_small").test_actor()
    inputs = Inputs(np.zeros((101, 0), "f4"), rng().integers(256, size=(101, 400), dtype=np.uint8))
    alone = [actor.run(Inputs(*(part[[row]] for part in inputs))).policy[0] for row in range(101)]
    np.testing.assert_allclose(actor.run(inputs).policy, alone, atol=1e-6)


@pytest.mark.parametrize(("side", "network"), [(7, "mlp"), (40, "cnn")])
@pytest.mark.parametrize(("largest", "unit"), [(0, 255), (3, 8), (10, 10), (200, 255)])
def test_a_grid_of_small_codes_is_read_at_its_own_scale(side, network, largest, unit):
    class Grid(gym.Env):
        observation_space = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
        action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.full((side, side, 3), largest, np.uint8), {}

        def step(self, action):
            return self.reset()[0], 0.0, False, False, {}

    own = driver_for("ppo", Grid, num_envs=1, rollout_length=8).learner.network
    view, inputs = View(own.preprocessor, of_critic=False), own.preprocessor.blank_inputs(1, 1)
    inputs.pixels[:] = largest
    read = view.part(view.pictures[0], inputs) if view.pictures else view.numbers(inputs)
    assert own.settings.network == network and np.allclose(read, largest / unit)
