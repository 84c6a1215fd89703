import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import afterwit
from afterwit.networks.chunks import Chunks
from extras import require


def test_a_plan_hands_out_its_chunk_and_each_row_chooses_anew_when_it_is_due():
    chunks, asked = Chunks(length=4, executed=3, action_width=1), []

    def choose(features, noise):
        asked.append(noise)
        return 10 * len(asked) + np.tile(np.arange(4, dtype="f4"), (2, 1))

    seen = iter(np.float32([[[1], [1]], [[1], [1]], [[1], [1]], [[1], [2]]]))
    plan, actions = np.zeros((2, chunks.plan_width), "f4"), []
    for step in range(5):
        plan[1] *= step != 1  # Its episode starts again.
        action, plan = chunks.next_action(plan, lambda: next(seen), choose, None)
        actions.append(action[:, 0].tolist())
    assert actions == [[10, 10], [11, 20], [12, 21], [30, 22], [31, 40]]
    used = asked[0][0], asked[1][1], asked[2][0], asked[3][1]
    assert [noise.any() for noise in used] == [False, False, True, False]  # Only where it stalls.


def test_a_chunk_is_executed_for_as_long_as_a_hidden_intention_outweighs_staleness():
    rng, chunks = np.random.default_rng(0), Chunks(4, 4, 1)
    stale = rng.normal(size=(4000, 4)) * np.sqrt([0, 1, 3, 9])
    assert chunks.worth_executing(stale + rng.normal(size=(4000, 4))) == 1
    assert chunks.worth_executing(stale + np.repeat(rng.choice([-1, 1], (100, 1)), 40, 0)) == 3


class Fork(gym.Env):
    """Four steps to the left or four to the right succeed, and nothing shows which it has taken."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, space=None):
        self.observation_space = space or Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.place, self.age = 0.0, 0
        return np.zeros(self.observation_space.shape, self.observation_space.dtype), {}

    def step(self, action):
        self.place, self.age = self.place + action[0], self.age + 1
        seen = np.full(self.observation_space.shape, self.age > 0, self.observation_space.dtype)
        is_far = bool(abs(self.place) > 2)
        return seen, float(is_far and self.age == 4), self.age == 4, False, {"is_success": is_far}


def forks(path, make=Fork):
    actions = iter(np.repeat(np.float32([[0.8], [-0.8]] * 10), 4, axis=0))
    afterwit.record(lambda _: next(actions), make, out=path / "demos.npz", episodes=20)
    return path / "demos.npz"


@pytest.mark.parametrize(
    ("algorithm", "settings", "success"),
    [
        ("bc", {"steps": 50_000}, 1),
        ("bc", {"steps": 50_000, "chunk": 1}, 0),
        pytest.param("iql", {"updates": 1200, "chunk": 4}, 1, marks=pytest.mark.learning),
    ],
)
def test_a_clone_takes_one_of_two_ways_and_not_their_average(
    tmp_path, algorithm, settings, success
):
    data = {"demos" if algorithm == "bc" else "data": forks(tmp_path)}
    run = afterwit.train(algorithm, Fork, out=tmp_path / "run", quiet=True, **data, **settings)
    assert afterwit.evaluate(run.dir, Fork, episodes=2).success_rate == success


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (None, {}),
        (None, {"network": "lstm", "lstm_window": 2, "lstm_width": 4, "max_action_change": 0.01}),
        (Box(0, 255, (8, 8, 1), np.uint8), {"network": "keypoints"}),
    ],
)
def test_an_exported_policy_keeps_to_the_same_chunks(tmp_path, space, settings):
    def make():
        return Fork(space)

    given = {"demos": forks(tmp_path, make), "steps": 800, "batch_size": 16, "chunk": 3}
    run = afterwit.train("bc", make, out=tmp_path / "run", quiet=True, **given, **settings)
    require("onnx")
    model = require("onnxruntime").InferenceSession(afterwit.export(run.dir, tmp_path / "p.onnx"))
    policy, seen = afterwit.load(run.dir), make().observation_space
    memory = np.zeros((1, model.get_inputs()[-1].shape[1]), "f4")
    for _ in range(7):
        observation = seen.sample()
        action, memory = model.run(
            None, {"observation": np.float32([observation]), "memory": memory}
        )
        assert action[0] == pytest.approx(policy.act(observation), abs=1e-4)


class Doors(gym.Env):
    """Only the door that is shown pays."""

    observation_space = action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(3)
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.shown), True, False, {}


def test_iql_learns_discrete_actions_from_random_ones_and_fine_tunes(tmp_path):
    rng = np.random.default_rng(0)
    afterwit.record(lambda _: rng.integers(3), Doors, out=tmp_path / "logs.npz", episodes=90)
    given = {"updates": 400, "steps": 100, "hidden": 16, "layers": 1, "batch_size": 32}
    run = afterwit.train(
        "iql", Doors, data=tmp_path / "logs.npz", out=tmp_path / "run", quiet=True, **given
    )
    assert afterwit.load(run.dir).act(np.arange(3)).tolist() == [0, 1, 2]
