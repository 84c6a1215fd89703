import copy
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space

import afterwit
from afterwit.cli.main import main
from afterwit.envs.make import EnvSource
from extras import require
from on_policy import driver_for, policy_of
from untrained import squashed, stochastic

require("onnx")
onnxruntime = require("onnxruntime")

NUMBERS = Box(-2, 2, (5,))
PUSH = Box(np.float32([0, -4]), np.float32([2, 4]))
HALF_OPEN = Box(np.float32([[0, -np.inf]]), np.float32([[np.inf, np.inf]]))
ODD = Dict(
    door=Discrete(3, start=-1),
    dials=MultiDiscrete([[2, 3]], start=[[1, 5]]),
    arm=Dict(joints=Box(-1, 1, (2, 2), np.float64), grip=Box(0, 1, ())),
    pair=Tuple([MultiBinary(2), Discrete(2)]),
)


def image(*shape):
    return Box(0, 255, shape, np.uint8)


class Assorted(eqx.Module):
    """Layers that a user may pick from Equinox."""

    conv: eqx.nn.Conv2d
    attention: eqx.nn.MultiheadAttention
    norm: eqx.nn.LayerNorm
    head: eqx.nn.Linear

    def __init__(self, inputs, outputs, key):
        self.conv = eqx.nn.Conv2d(1, 4, 3, padding=2, dilation=2, key=key)
        self.attention = eqx.nn.MultiheadAttention(2, 4, key=key)
        self.norm, self.head = eqx.nn.LayerNorm(16), eqx.nn.Linear(32, outputs, key=key)

    def __call__(self, x):
        x = self.conv(jnp.pad(x[:49].reshape(1, 7, 7), ((0, 0), (1, 0), (0, 1))))
        x = eqx.nn.AvgPool2d(2, 2)(eqx.nn.MaxPool2d(2, 2)(jax.nn.elu(x))).reshape(4, 4)
        x = self.norm((x + self.attention(x, x, x)).ravel())
        both = [jax.nn.gelu(x, approximate=False), jax.nn.softplus(x) * jax.nn.sigmoid(x) ** 3]
        return self.head(jnp.stack(both, axis=1).ravel())


def drawn_by_numpy(builder):
    """JAX takes seconds to compile its own draws."""

    def build(*arguments):
        rng = np.random.default_rng(0)
        return jax.tree.map(
            lambda x: rng.normal(0, 0.2, x.shape).astype("f4") if hasattr(x, "shape") else x,
            eqx.filter_eval_shape(builder, *arguments),
        )

    return build


def with_activation(activation):
    return drawn_by_numpy(lambda m, n, key: eqx.nn.MLP(m, n, 8, 1, activation, key=key))


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def feed(observation, name=()):
    if not isinstance(observation, dict | tuple):
        return {".".join(name) or "observation": np.float32(observation)}
    is_dict = isinstance(observation, dict)
    members = observation.items() if is_dict else enumerate(observation)
    name = name or (() if is_dict else ("observation",))
    return {k: v for key, part in members for k, v in feed(part, (*name, str(key))).items()}


def assert_acts_alike(policy, path, observations, batches=(3,)):
    """Over several steps, in the course of which one row begins a new episode."""
    session, actions = session_of(path), []
    for rows in batches:
        space = batch_space(copy.deepcopy(observations), rows)
        space.seed(0)
        policy.reset()
        last = session.get_inputs()[-1]
        memory = {"memory": np.zeros((rows, last.shape[1]), "f4")} if last.name == "memory" else {}
        for step in range(6):
            if step == 3 and memory:
                policy.reset([0])
                memory["memory"][0] = 0
            observation = space.sample()
            action, *after = session.run(None, feed(observation) | memory)
            memory, expected = dict(zip(memory, after, strict=True)), policy.act(observation)
            assert action.shape == expected.shape
            assert action.dtype == ("f4" if expected.dtype.kind == "f" else "i8")
            np.testing.assert_allclose(action, expected, atol=1e-4, rtol=1e-4)
            actions += list(action)
    assert len(np.unique(actions, axis=0)) > 1


CASES = {
    "squashed": (squashed, NUMBERS, PUSH, {"raw_input_clip": 1.5}),
    "shrunk images": (squashed, Dict(a=image(42, 35, 3), b=image(4, 20), c=NUMBERS), PUSH, {}),
    "squashed, odd spaces": (squashed, ODD, Box(-9, 9, (2,), np.int32), {}),
    "dense": (stochastic, NUMBERS, PUSH, {"values": "separate", "layer_norm": True}),
    "odd spaces": (stochastic, ODD, MultiDiscrete([2, 5], start=[3, -2]), {}),
    "one choice": (stochastic, Discrete(9), Discrete(4, start=2), {}),
    "a tuple": (stochastic, Tuple([Discrete(4), NUMBERS]), MultiBinary([2, 2]), {}),
    "stacked": (stochastic, Dict(a=NUMBERS, b=image(3, 3)), HALF_OPEN, {"frames": 3}),
    "lstm": (stochastic, NUMBERS, HALF_OPEN, {"network": "lstm", "lstm_width": 8}),
    "window": (squashed, NUMBERS, PUSH, {"network": "lstm", "lstm_width": 4, "lstm_window": 3}),
    "lnlstm": (stochastic, NUMBERS, PUSH, {"network": "lnlstm", "values": "separate", "frames": 2}),
    "cnn": (stochastic, image(36, 40), HALF_OPEN, {"network": "cnn", "frames": 2}),
    "impala_cnn": (stochastic, image(3, 9, 10), HALF_OPEN, {"network": "impala_cnn"}),
    "conv_only": (stochastic, image(9, 11, 3), HALF_OPEN, {"network": "conv_only"}),
    "padded": (stochastic, image(9, 11), HALF_OPEN, {"network": "cnn_small", "padded_convs": True}),
    "a board": (
        stochastic,
        Dict(a=Box(0, 1, (20, 20)), b=NUMBERS),
        HALF_OPEN,
        {"network": "cnn_small"},
    ),
    "own": (stochastic, NUMBERS, HALF_OPEN, {"network": with_activation(jax.nn.silu)}),
    "own, assorted": (squashed, Box(-1, 1, (7, 7)), PUSH, {"network": drawn_by_numpy(Assorted)}),
}


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_acts_as_the_policy_does(case, tmp_path):
    build, observations, actions, settings = CASES[case]
    policy = build(observations, actions, **settings)
    assert_acts_alike(policy, afterwit.export(policy, tmp_path / "policy.onnx"), observations)


@pytest.mark.parametrize("task", ["Reach", "Push", "PickAndPlace", "Slide"])
def test_the_command_exports_a_shipped_policy_for_any_batch_size(task, tmp_path):
    name, path = f"Fetch{task}-v4", tmp_path / "policy.onnx"
    assert main(["export", name, "--out", str(path)]) == 0
    with EnvSource(name).opened() as env:
        start = env.reset(seed=0)[0]
    near = Dict({key: Box(v - 0.05, v + 0.05, dtype=np.float64) for key, v in start.items()})
    assert_acts_alike(afterwit.load(name), path, near, batches=(1, 7))


def test_an_observations_keys_keep_their_names_when_ours_clash(tmp_path):
    policy = stochastic(Dict(action=PUSH, memory=NUMBERS), PUSH, frames=2)
    session = session_of(afterwit.export(policy, tmp_path / "policy.onnx"))
    assert [value.name for value in session.get_inputs()] == ["action", "memory", "memory_"]
    assert [value.name for value in session.get_outputs()] == ["action_", "next_memory"]


def test_the_network_for_values_is_left_out(tmp_path):
    shared, separate = (
        afterwit.export(stochastic(NUMBERS, PUSH, values=values), tmp_path / f"{values}.onnx")
        for values in ("shared", "separate")
    )
    assert separate.stat().st_size == pytest.approx(shared.stat().st_size, rel=0.05)


def test_an_unsupported_operation_is_named_and_the_old_file_stays(tmp_path):
    path = tmp_path / "policy.onnx"
    path.write_bytes(b"old")
    with pytest.raises(afterwit.InputError, match="operation lgamma"):
        afterwit.export(squashed(NUMBERS, PUSH, with_activation(jax.lax.lgamma)), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: --out"),
        ("--out model.safetensors", "must end in .onnx"),
        ("--out nowhere/policy.onnx", "no folder nowhere"),
        ("--out policy.onnx --network toy_envs:small_network", "no effect"),
    ],
)
def test_bad_input_is_refused(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "FetchReach-v4", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(afterwit.InputError, match="pip install onnx"):
        afterwit.export("FetchReach-v4", tmp_path / "policy.onnx")


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("dqn", "BitFlipping-v0", {"head_layers": [8], "head_norm": True, "frame_stack": 2}),
        ("ddpg", "Pendulum-v1", {"layer_norm": True, "output_scale": 1}),
    ],
)
def test_dqn_and_layer_norm(algorithm, env, settings, tmp_path):
    policy, space = policy_of(driver_for(algorithm, env, **settings)), afterwit.make_env(env)
    assert_acts_alike(policy, afterwit.export(policy, tmp_path / "a.onnx"), space.observation_space)
