"""SAC and TQC against numbers worked by hand, on networks whose outputs are set through biases."""

import contextlib

import gymnasium as gym
import jax
import numpy as np
import pytest
from scipy import stats

import afterwit
from afterwit.maths.distributions import SquashedGaussian
from learners import CONTEXT, batch_of, losses, reached, started, with_constants
from untrained import parts_of

COLD = {"temperature": 1e-12, "critics": 2}
XQC = {"batch_norm": True, "atoms": 25}
sample_squashed = SquashedGaussian(2).sample_with_log_density


def test_the_squashed_density_follows_the_change_of_variables():
    action, log_density = sample_squashed(np.array([0.5, -1, np.log(2), 0]), np.array([0.25, 2]))
    raw = np.array([1.0, 1.0])
    np.testing.assert_allclose(action, np.tanh(raw))
    densities = stats.norm.pdf(raw, [0.5, -1], [2, 1]) / (1 - np.tanh(raw) ** 2)
    assert log_density == pytest.approx(np.log(densities).sum())
    assert np.isfinite(sample_squashed(np.float32([90, 90, 0, 0]), np.zeros(2, "f4"))[1])


def test_the_soft_backup_takes_the_lower_target_critic_and_the_online_actor():
    (sac, state), actor = started("sac", temperature=0.5, critics=2), [0.3, 0.3, -1, -1]
    state = with_constants(state, online=(actor, [77, 77]), target=(9, [-4, -10]))
    noise = jax.random.normal(jax.random.split(CONTEXT.key)[0], (2, 2))
    _, log_density = sample_squashed(np.float32([actor] * 2), noise)
    targets = sac.targets(state, batch_of([-1, -3], [0.9, 0]), CONTEXT)
    np.testing.assert_allclose(targets[:, 0], [-1 + 0.9 * (-10 - log_density[0] / 2), -3], 1e-5)


def test_the_temperature_moves_the_entropy_towards_its_target():
    sac, state = started("sac", temperature=1)
    update = jax.jit(sac.update)
    for log_deviation, sign in [(-0.5, -1), (-5, 1)]:
        before = with_constants(state, ([0, 0, log_deviation, log_deviation], [0]))
        after, _ = update(before, batch_of([0] * 9, [0] * 9), CONTEXT)
        assert after.extras["log_temperature"] == pytest.approx(sign * 0.1, abs=1e-4)

    fixed, state = started("sac", learn_temperature=False)
    after, _ = jax.jit(fixed.update)(state, batch_of([0], [0]), CONTEXT)
    assert after.extras["log_temperature"] == state.extras["log_temperature"]


def test_tqc_drops_the_highest_of_the_pooled_quantiles():
    tqc, state = started("tqc", quantiles=3, dropped_quantiles=1, **COLD)
    state = with_constants(state, target=(0, [[1, 8, 9], [4, 2, 3]]))
    targets = tqc.targets(state, batch_of([10], [0.5]), CONTEXT)
    np.testing.assert_allclose(targets, [[10.5, 11, 11.5, 12]], rtol=1e-6)


def test_the_quantile_loss_and_the_actors_value():
    tqc, state = started("tqc", quantiles=2, dropped_quantiles=0, **COLD)
    metrics = losses(tqc, with_constants(state, (0, [[0, 3.5], [1, 5]])), batch_of([3], [0]))
    # Levels 1/4 and 3/4; errors 3, -1/2, 2 and -2, whose Huber losses are 2.5, 1/8, 1.5 and 1.5.
    assert metrics["critic_loss"] == pytest.approx((2.5 + 1 / 8 + 1.5 + 1.5) / 4 / 4)
    assert metrics["mean_Q"] == pytest.approx(9.5 / 4)


@pytest.mark.parametrize(("algorithm", "more"), [("sac", {}), ("sac", {"atoms": 25}), ("tqc", {})])
def test_each_loss_reaches_only_its_own_weights(algorithm, more):
    moved = reached(*started(algorithm, weight_decay=0, **COLD, **more))
    assert moved == {"critic_loss": [False, True, True], "actor_loss": [True, False, False]}


def test_a_histogram_widens_to_hold_any_target_and_keeps_its_mean():
    sac, state = started("sac", **XQC)
    form, targets = sac.q_form, np.float32([-700, -33.3, 0, 0.5, 640])
    state = form.with_room_for(targets, sac, state)
    assert form.with_room_for(targets / 2, sac, state).extras["largest_return"] == 700
    # The cross-entropy's gradient is the critic's histogram less the target's.
    slope = jax.grad(lambda outputs: form.errors(outputs, targets, state, CONTEXT).sum())
    best = np.log(np.maximum(1 / 25 - slope(np.zeros((5, 25))), 1e-20))
    np.testing.assert_allclose(form.q(best, state, CONTEXT), targets, atol=0.1)
    assert form.q(99 * np.eye(25)[[0, -1]], state, CONTEXT).tolist() == [-700, 700]


def test_a_calibrated_critic_rates_a_row_whatever_rows_are_beside_it():
    (sac, state), batch = started("sac", **XQC), batch_of([0] * 9, [0] * 9)
    outputs, calibrated = sac.critic.calibrated(state.critics[0], batch)
    few = jax.tree.map(lambda values: values[:3], (batch.observation, batch.action))
    np.testing.assert_allclose(sac.critic(calibrated, *few), outputs[:3], atol=1e-6)
    assert not np.allclose(sac.critic(state.critics[0], *few), outputs[:3], atol=1e-2)


@pytest.mark.parametrize(("algorithm", "more"), [("sac", {}), ("td3", {"clip_targets": False})])
def test_an_update_leaves_each_hidden_unit_weights_of_length_one(algorithm, more):
    sac, state = started(algorithm, **XQC, **more)
    after, _ = jax.jit(sac.update)(state, batch_of(range(9), [0] * 9), CONTEXT)
    assert np.linalg.norm(after.critics[0]["critic_dense0"][0], axis=0) == pytest.approx(1)
    assert after.extras["largest_return"] == 8


def chosen(env, algorithm="sac", **settings):
    with contextlib.ExitStack() as stack:
        return parts_of(stack, algorithm, env, **settings).settings.values()


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        ("Hopper-v5", {"steps": 20_000}, {"atoms": 64, "hidden": 96, "updates_per_step": 2}),
        ("Walker2d-v5", {}, {"batch_norm": True, "hidden": 128, "magnify_inputs": False}),
        ("Hopper-v5", {}, {"n_step": 3}),
        ("HalfCheetah-v5", {}, {"n_step": 1}),
        ("HalfCheetah-v5", {"n_step": 2}, {"n_step": 2}),
        ("Hopper-v5", {"hidden": 9, "learning_starts": 0}, {"hidden": 9, "learning_starts": 0}),
        ("Hopper-v5", {"atoms": 0, "updates_per_step": 3}, {"atoms": 0, "updates_per_step": 3}),
        ("Hopper-v5", {"batch_norm": False}, {"atoms": 0, "hidden": 64, "magnify_inputs": True}),
        ("Hopper-v5", {"network": "lstm"}, {"batch_norm": False}),
        ("Hopper-v5", {"batch_size": 16}, {"batch_norm": False}),
        ("Pendulum-v1", {}, {"batch_norm": False}),
        ("FetchReach-v4", {"hindsight": "future", "sizing": False}, {"batch_norm": False}),
    ],
)
def test_the_recipe_follows_the_spaces_and_the_budget_and_yields_to_the_user(
    env, settings, expected
):
    assert expected.items() <= chosen(env, **settings).items()


@pytest.mark.parametrize(
    ("algorithm", "settings", "expected"),
    [
        ("ddpg", {}, (True, 64)),
        ("td3", {}, (True, 64)),
        ("tqc", {}, (True, 0)),
        ("ddpg", {"diagnostics": True}, (False, 0)),
        ("td3", {"normalise_returns": True}, (False, 0)),
    ],
)
def test_the_other_actor_critics_get_it_too(algorithm, settings, expected):
    values = chosen("Hopper-v5", algorithm, **settings)
    assert (values["batch_norm"], values["atoms"]) == expected


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"atoms": 5}, "at least 8"), ({"batch_norm": True, "batch_size": 16}, "32 for each rank")],
)
def test_critics_that_could_not_learn_are_refused(settings, cause):
    with pytest.raises(afterwit.InputError, match=cause):
        chosen("Pendulum-v1", **settings)


@pytest.mark.filterwarnings("ignore:This run had a callback")
@pytest.mark.parametrize(("algorithm", "atoms"), [("sac", 64), ("td3", 64), ("tqc", None)])
def test_the_recipe_resumes_exactly_and_hands_on_its_critics(tmp_path, algorithm, atoms):
    def env():
        return gym.make("InvertedPendulum-v5")

    options = {"hidden": 8, "layers": 1, "learning_starts": 100, "eval_episodes": 0, "quiet": True}
    options |= {"steps": 400, "eval_interval": 200, "prioritised_replay": True}
    options |= {"batch_size": 32, "updates_per_step": 0.2}
    whole = afterwit.train(algorithm, env, out=tmp_path / "whole", **options)
    afterwit.train(algorithm, env, out=tmp_path / "cut", callback=lambda _: True, **options)
    resumed = afterwit.resume(tmp_path / "cut", env=env, quiet=True)
    assert resumed.policy.info["batch_norm"]
    assert not atoms or resumed.policy._extras["largest_return"] > 1
    np.testing.assert_equal(resumed.policy._actor.weights, whole.policy._actor.weights)
    np.testing.assert_equal(resumed.policy._extras, whole.policy._extras)

    again = afterwit.train(algorithm, env, init=whole.dir, out=tmp_path / "again", **options)
    assert again.policy.info.get("atoms") == atoms
    assert "only its policy" not in (again.dir / "log.txt").read_text()
