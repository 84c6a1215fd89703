import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import afterwit
from afterwit.core.spaces import Spaces
from afterwit.envs import masks, trial
from afterwit.envs.make import EnvSource
from extras import require
from vec_envs import VecEnv

SMALL = {"hidden": 16, "layers": 1, "eval_episodes": 2, "quiet": True}
PPO = {"rollout_length": 16, "epochs": 1, "minibatches": 1, "steps": 64, **SMALL}
DQN = {"learning_starts": 40, "cycle_length": 10, "batch_size": 16, "steps": 160, **SMALL}


class Doors(gym.Env):
    """Two of five doors are open, and nothing but the mask says which."""

    def __init__(self, source="info", actions=None):
        self.source, self.action_space = source, actions or spaces.Discrete(5, start=1)
        self.observation_space = spaces.Box(0, 9, (1,))
        if source == "observation":
            self.observation_space = spaces.Dict(
                age=self.observation_space, action_mask=spaces.MultiBinary(5)
            )
        if source == "method":
            self.action_masks = lambda: self.open

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.open = 0, np.ones(5, np.int8)
        seen, info = self.observe() if self.source != "late" else (np.zeros(1, "f4"), {})
        return seen, info

    def step(self, action):
        assert self.open[action - 1], "illegal"
        self.age += 1
        seen, info = self.observe()
        return seen, float(action), False, self.age == 7, info

    def observe(self):
        self.open, age = (
            self.np_random.permutation(np.int8([1, 1, 0, 0, 0])),
            np.float32([self.age]),
        )
        if self.source == "observation":
            return {"age": age, "action_mask": self.open}, {}
        return age, {} if self.source == "method" else {"action_mask": self.open}


def vector(source, mode):
    copies = [lambda: Doors(source)] * 3
    return (
        VecEnv(copies)
        if mode == "VecEnv"
        else gym.vector.SyncVectorEnv(copies, autoreset_mode=mode)
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return afterwit.train("dqn", Doors, out=tmp_path_factory.mktemp("doors"), **DQN)


@pytest.mark.parametrize("source", ["observation", "method", "late"])
def test_ppo_takes_no_illegal_action_in_training_tests_or_records(source, tmp_path):
    run = afterwit.train("ppo", lambda: Doors(source), out=tmp_path / "run", num_envs=2, **PPO)
    assert run.policy.info["action_mask"] == source.replace("late", "info")
    assert afterwit.evaluate(run.dir, lambda: Doors(source), episodes=5).mean_length == 7
    if source != "late":
        assert (
            afterwit.record(run.dir, Doors(source), out=tmp_path / "a.npz", episodes=2).mean_length
            == 7
        )


@pytest.mark.parametrize("source", ["info", "method"])
@pytest.mark.parametrize("mode", [*gym.vector.AutoresetMode, "VecEnv"])
def test_vectors_are_obeyed_also_by_the_envs_that_play_unseen(source, mode):
    checkup = afterwit.check(vector(source, mode))
    assert checkup.ok, checkup
    assert f"Its {source} masks actions, and allows 40%" in str(checkup)


def test_the_q_of_a_masked_action_is_never_the_best_so_targets_skip_it(run):
    actor = run.policy._actor
    seen = actor.spaces.flatten(np.zeros((2, 1)), masks=[[0, 1, 0, 1, 0], [0, 0, 0, 0, 0]])
    q = actor.network(actor.weights, actor.replayed_inputs(seen))
    assert (q[0] < -1e6).tolist() == [True, False, True, False, True]
    assert (q[0, [1, 3]] == q[1, [1, 3]]).all() and (q[1] > -1e6).all()


def test_act_and_the_exported_model_take_the_mask(run, tmp_path):
    require("onnx")
    session = require("onnxruntime").InferenceSession(afterwit.export(run.dir, tmp_path / "a.onnx"))
    seen, one_each = np.zeros((5, 1), "f4"), np.eye(5, dtype="f4")
    assert run.policy.act(seen, action_mask=one_each).tolist() == [1, 2, 3, 4, 5]
    assert run.policy.act(seen[0], action_mask=one_each[3] > 0) == 4
    assert session.run(None, {"observation": seen, "action_mask": one_each})[0].tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]
    with pytest.raises(afterwit.InputError, match="pass action_mask"):
        run.policy.act(seen[0])
    with pytest.raises(afterwit.InputError, match="each of the 5 choices"):
        run.policy.act(seen[0], action_mask=[1, 0])


def test_a_run_resumes_with_masks_and_they_can_be_switched_off(run, tmp_path):
    assert afterwit.resume(run.dir, env=Doors, steps=200, quiet=True).steps == 200
    with pytest.raises(AssertionError, match="illegal"):
        afterwit.train("ppo", Doors, out=tmp_path, action_mask="none", **PPO)
    with pytest.raises(afterwit.InputError, match="no such key or method"):
        masks.find(Doors(), "method")


def test_a_mask_that_a_run_ignores_is_not_ignored_in_silence(tmp_path):
    class Lenient(Doors):
        def step(self, action):
            self.open[:] = 1
            return super().step(action)

    afterwit.train("ppo", Lenient, out=tmp_path, num_envs=2, action_mask="none", **PPO)
    assert (tmp_path / "log.txt").read_text().count("--action-mask info obeys it") == 1


def test_each_choice_of_a_multi_discrete_has_its_part_of_the_mask():
    own = Spaces.of(Doors(actions=spaces.MultiDiscrete([2, 3])), "info")
    state = own.flatten([[0]], each=True, masks=[(np.int8([0, 1]), np.int8([1, 0, 1]))]).state[0]
    rng = np.random.default_rng(0)
    assert {tuple(own.random_action(rng, state)) for _ in range(30)} == {(1, 0), (1, 2)}


class Dials(gym.Env):
    """Each of two dials has one allowed position, which it gives in the form `form`."""

    action_space = spaces.MultiDiscrete([3, 3])

    def __init__(self, form, key=None):
        self.form, self.key = form, key
        self.observation_space = spaces.Dict(age=spaces.Box(0, 9, (1,)))
        if key:
            self.observation_space["action_mask"] = key

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        assert (action == self.allowed).all(), "illegal"
        return self.observe(), 0.0, False, False, {}

    def observe(self):
        self.allowed = self.np_random.integers(3, size=2)
        self.rows = np.eye(3, dtype=np.uint8)[self.allowed]
        if self.form in ("action_masks", "action_mask"):  # It exists only after a reset.
            setattr(self, self.form, self.rows.ravel().tolist())
        return {"age": np.zeros(1, "f4")} | ({"action_mask": self.rows} if self.key else {})


class WithProperty(Dials):
    action_masks = property(lambda self: list(self.rows))


FORMS = {
    "bytes": lambda: Dials("", spaces.Box(0, 1, (2, 3), np.uint8)),
    "choices": lambda: Dials("", spaces.MultiDiscrete(np.full((2, 3), 2))),
    "attribute": lambda: Dials("action_masks"),
    "singular": lambda: Dials("action_mask"),
    "property": lambda: WithProperty(""),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [None, gym.vector.SyncVectorEnv, VecEnv])
def test_a_mask_is_obeyed_in_every_form(form, kind):
    with EnvSource(kind([FORMS[form]] * 2) if kind else FORMS[form]).opened() as env:
        played = trial.play(env, 0, 2, 5, mask=masks.find(env, None))
    assert len(played.steps.reward) == 10 and not played.spaces.images
    assert played.steps.observation.state[:, -6:].sum(axis=1).tolist() == [2] * 10


def test_a_model_that_took_a_mask_for_an_image_still_fits_its_env():
    old, new = (Spaces.of(FORMS["bytes"](), source) for source in ("none", "observation"))
    assert (len(old.images), old.state_width, new.state_width) == (1, 1, 7)
    old.require_same(new)


@pytest.mark.parametrize("container", [tuple, list, lambda parts: np.array(parts, object)])
def test_choices_of_unequal_sizes_may_come_in_any_sequence(container):
    own = Spaces.of(Doors(actions=spaces.MultiDiscrete([2, 3])), "info")
    mask = container([np.int8([0, 1]), [True, False, True]])
    assert own.flatten([[0]], each=True, masks=[mask]).state.tolist() == [[0, 0, 1, 1, 0, 1]]


def test_a_copy_is_stepped_to_find_a_mask_that_reset_leaves_out():
    assert masks.find(Doors("late"), None, may_step=True) == "info"
    assert masks.find(robot := Doors("late"), None) == "none" and robot.age == 0


def test_the_info_comes_before_a_method_that_needs_a_state():
    taxi = gym.make(next(name for name in gym.registry if name.startswith("Taxi-v")))
    assert masks.find(taxi, None) == "info"
    with pytest.raises(afterwit.InputError, match="from no arguments"):
        masks.given("method", taxi, {})
