"""A policy that was trained on data alone fits the env that the data came from."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete, Tuple

import afterwit
from afterwit.core.spaces import Spaces
from afterwit.data import layouts
from afterwit.data.stand_in import StandIn, narrowed

ANSWERS = np.random.default_rng(0).integers(2, size=12)


class Quiz(gym.Env):
    """Pays 1 for each of five right answers. It never asks its last question."""

    observation_space, action_space = Discrete(13), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.questions = self.np_random.integers(12, size=6).tolist()
        return self.questions[-1], {}

    def step(self, action):
        reward = float(action == ANSWERS[self.questions.pop()])
        return self.questions[-1], reward, False, len(self.questions) == 1, {}


def test_a_clone_of_plain_logs_needs_no_goal_and_is_scored_on_their_discrete_env(tmp_path):
    asked = np.random.default_rng(1).integers(12, size=(30, 6))
    logs = [{"observations": seen, "actions": ANSWERS[seen[:-1]]} for seen in asked]
    policy = afterwit.train("bc", data=logs, updates=200, out=tmp_path, quiet=True).policy
    assert [policy.act(question) for question in range(12)] == ANSWERS.tolist()
    assert afterwit.evaluate(tmp_path, Quiz, episodes=4).returns == (5,) * 4
    assert afterwit.resume(tmp_path, steps=40_000, quiet=True).steps >= 40_000


@pytest.mark.parametrize(
    ("space", "seen"),
    [
        (Discrete(9, start=1), np.array([1, 3, 2])),
        (Discrete(9), np.array([1.0, 3.0, 2.0])),
        (MultiDiscrete([4, 5]), np.array([[0, 1], [3, 2], [1, 1]])),
        (Tuple([Discrete(32), Discrete(2)]), (np.array([12, 20, 4]), np.array([1, 0, 0]) > 0)),
    ],
)
def test_the_datas_spaces_fit_any_env_that_could_have_given_it(space, seen):
    data = layouts.read(layouts.Arrays([{"observations": seen, "actions": [0, 1]}]))
    own, env = Spaces.of(StandIn(data, one_hot=True)), Quiz()
    env.observation_space, env.action_space = space, Discrete(3)
    own.require_same(narrowed(Spaces.of(env), own))
    assert own.flatten(space.sample()).state.shape == (own.state_width,)

    env.observation_space = MultiDiscrete([4, 5, 6])
    with pytest.raises(afterwit.InputError, match="The model was made for"):
        own.require_same(narrowed(Spaces.of(env), own))
