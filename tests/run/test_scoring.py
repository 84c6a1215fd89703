import pytest

import afterwit
from afterwit.core.steps import Episode
from afterwit.run.scoring import Score
from toy_envs import point


def test_intervals_against_worked_numbers():
    wilson = Score.of([Episode(0, 1, i < 90) for i in range(100)]).success_interval
    assert wilson == pytest.approx((0.8256, 0.9448), abs=1e-4)
    student = Score.of([Episode(r, 1, 0) for r in (1, 2, 3)]).return_interval
    assert student == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-4)


def test_success_on_the_last_step_and_on_any_are_told_apart():
    score = Score.of([Episode(0, 1, 1, True), Episode(0, 1, 0, True), *[Episode(0, 1, 0)] * 2])
    assert (score.success_rate, score.any_step_success_rate) == (0.25, 0.5)


def test_scores_equal_those_of_a_plain_loop_when_lengths_differ(short_run):
    env, returns = point(ends=True), []
    for episode in range(25):
        observation, _ = env.reset(seed=2_000_000 + episode)
        total, over = 0, False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(
                short_run.policy.act(observation)
            )
            total, over = total + reward, terminated or truncated
        returns.append(total)
    score = afterwit.evaluate(short_run.policy, lambda: point(ends=True), episodes=25, seed=2)
    assert len(set(returns)) > 1
    assert score.returns == tuple(returns)
    assert score.terminated_share == score.success_rate > 0


def test_a_model_is_refused_on_an_env_that_it_does_not_fit(short_run):
    with pytest.raises(afterwit.InputError, match="The model was made for"):
        afterwit.evaluate(short_run.dir, "Pendulum-v1")
