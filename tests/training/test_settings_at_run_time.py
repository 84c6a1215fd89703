"""Schedules, lists of widths, and real values that compile nothing."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import afterwit
from afterwit.core.settings import Settings, setting
from afterwit.core.tracing import traced
from afterwit.maths.schedules import share_left
from afterwit.networks import compiling
from toy_envs import QUICK

TINY = {"num_envs": 1, "rollout_length": 8, "eval_interval": 8, "eval_episodes": 0, "quiet": True}


def test_a_cosine_falls_from_one_to_its_end():
    shares = [share_left("cosine", progress, 0.2) for progress in (0, 1 / 3, 0.5, 1)]
    assert shares == pytest.approx([1, 0.8, 0.6, 0.2])


def test_an_optax_schedule_counts_env_steps_and_hidden_takes_a_list(tmp_path):
    schedule = optax.linear_schedule(0.02, 0, 16)
    weights = []
    options = {"callback": lambda r: weights.append(r.policy._actor.weights["action"][0])}
    options |= {"learning_rate": schedule}
    afterwit.train("a2c", "CartPole-v1", out=tmp_path, steps=16, hidden="5,3", **TINY, **options)
    with pytest.raises(afterwit.InputError, match="schedule was a function"):
        afterwit.resume(tmp_path, steps=24)
    afterwit.resume(tmp_path, steps=24, quiet=True, **options)
    (logs,) = afterwit.load_results(tmp_path)
    assert list(logs.progress["train/learning_rate"]) == pytest.approx([0.02, 0.01, 0])
    assert [np.array_equal(one, weights[-1]) for one in weights] == [False, True, True]
    layers = afterwit.load(tmp_path)._actor.weights
    assert [layers[f"trunk_dense{n}"][0].shape for n in (0, 1)] == [(4, 5), (5, 3)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": lambda left: left * 3e-4}, "Stable-Baselines3's linear one"),
        ({"schedule": lambda steps: -1}, "a learning rate of -1"),
        ({"hidden": [400, 300], "layers": 3}, "hidden lists 2 layers"),
        ({"hidden": [400, 0]}, "hidden must be at least 1"),
        ({"hidden": []}, "hidden must be one width"),
    ],
)
def test_bad_schedules_and_widths_are_refused(settings, message, tmp_path):
    with pytest.raises(afterwit.InputError, match=message):
        afterwit.train("a2c", "CartPole-v1", out=tmp_path, **settings)


class Traced(BaseException):
    """Holds the text of a run's first program, and ends the run before that is compiled."""


def program(algorithm, env, out, monkeypatch, **settings):
    def stop(self, *arguments):
        raise Traced(self._run.lower(self._reals, *arguments).as_text())

    with monkeypatch.context() as patch, pytest.raises(Traced) as stopped:
        patch.setattr(compiling.Compiled, "__call__", stop)
        patch.setattr(compiling.Compiled, "ahead_of_time", stop)
        afterwit.train(algorithm, env, out=out, **settings)
    return stopped.value.args[0]


@pytest.mark.parametrize(
    ("algorithm", "env", "shared", "names"),
    [
        (
            "her",
            "toy_envs:Point-v0",
            QUICK,
            "learning_rate actor_learning_rate target_rate action_penalty target_noise gamma "
            "weight_decay max_gradient_norm average_rate prediction_weight critic_l2 input_clip "
            "raw_input_clip least_deviation",
        ),
        ("a2c", "CartPole-v1", TINY, "entropy_weight gae_lambda value_weight rmsprop_decay gamma"),
    ],
    ids=["her", "a2c"],
)
def test_new_real_values_give_the_same_program(
    algorithm, env, shared, names, tmp_path, monkeypatch
):
    first, second = (
        program(
            algorithm,
            env,
            tmp_path / str(v),
            monkeypatch,
            **shared,
            **dict.fromkeys(names.split(), v),
        )
        for v in (0.3, 0.7)
    )
    assert first == second


@dataclasses.dataclass(frozen=True)
class Own:
    weight: float = setting(2.0, "A weight.")


def test_a_setting_is_plain_in_compiled_code_unless_its_tracer_is_asked_for():
    settings, kinds = Settings([Own], {"weight": 3}), []

    def scaled(x):
        read = settings[Own].weight, settings.values()["weight"], traced(settings[Own]).weight
        kinds.extend(isinstance(one, jax.Array) for one in read)
        return sum(read) * x

    assert compiling.jit(scaled, settings, convolves=False)(2.0) == 18
    assert kinds == [False, False, True]
