import json
import types

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.additions.sizing import sized
from afterwit.additions.survey import Survey, find_repeats, find_tip
from afterwit.config.algorithms import find
from afterwit.config.sources import resolve
from afterwit.core.steps import Observation
from afterwit.envs import trial
from afterwit.envs.make import EnvSource
from hard_envs import crane
from on_policy import build
from toy_envs import QUICK, Point, point


class Puck(Point):
    """The point is a tip, and the goal is for a puck that lies out of its reach."""

    def __init__(self, shows=lambda tip, puck: np.r_[puck, tip]):
        super().__init__()
        self.shows = shows

    def reset(self, *, seed=None, options=None):
        self.puck = 1.5 + np.random.default_rng(seed).uniform(0, 0.3, 2)
        super().reset(seed=seed)
        self.position, self.goal = np.zeros(2), self.puck + 0.3
        return self.observe(), {}

    def step(self, action):
        return super().step(action)[0], -1.0, False, False, {}

    def observe(self):
        seen = self.shows(self.position, self.puck)
        return {"observation": seen, "achieved_goal": self.puck, "desired_goal": self.goal}


def puck(**options):
    env = Puck(**options)
    boxes = {n: gym.spaces.Box(-9, 9, v.shape, float) for n, v in env.reset(seed=0)[0].items()}
    env.observation_space = gym.spaces.Dict(boxes)
    return gym.wrappers.TimeLimit(env, 20)


class Dial(Point):
    """The first number of its goal is an angle."""

    def compute_reward(self, achieved, desired, info):
        offset = achieved - desired
        offset[..., 0] = (offset[..., 0] + np.pi) % (2 * np.pi) - np.pi
        return super().compute_reward(offset, 0, info)


def built(env, name="her", preset=None, **given):
    driver, settings = build(name, env, notices := [], preset, **given)
    return settings.values(), notices, driver


def test_a_body_and_an_object_get_different_settings_and_say_why():
    body, said, _ = built(point)
    assert (body["noise_bursts"], body["movement_share"], body["approach_bonus"]) == (0.035, 0, 0)
    assert said[0] == body["measured"]
    assert "In 320 random steps" in said[0]
    assert "movement_share=0," in said[1]

    thing, said, _ = built(puck)
    assert (thing["noise_bursts"], thing["movement_share"]) == (0, 0.75)
    assert (thing["approach_from"], thing["approach_to"]) == ((2, 3), (4, 5))
    assert "lay still" in said[0]


def test_objects_get_no_jitter_and_the_logistic_critic_only_if_their_goal_pays():
    kinds = [built(env)[0] for env in (puck, point, crane)]
    assert [values["goal_jitter"] for values in kinds] == [0, 1, 0]
    assert [values["logistic_critic"] for values in kinds] == [False, False, False]
    pays = afterwit.GoalTask(lambda now, goal, _: np.linalg.norm(now - goal, axis=-1) < 0.1)
    assert built(puck, task=pays)[0]["logistic_critic"]


def test_several_objects_are_taken_in_turn_unless_a_setting_stands_in_the_way():
    names = ("goal_objects", "object_states", "stall_steps")
    assert [built(crane)[0][name] for name in names] == [2, (2, 6), 20]
    for chosen in ({"goal_objects": 1}, {"relative_goals": False}):
        assert [built(crane, **chosen)[0][name] for name in names] == [1, (), 0]


def test_a_pose_of_many_numbers_gets_a_short_horizon_and_gentle_noise():
    settings = resolve("her", find("her"), EnvSource(point), None, {}, {}).replace(gamma=0.95)
    found = Survey(320, distance=9, speed=3.5, crossing=2.5)
    values = sized(settings, found, goal_width=15, limit=50, least_envs=1)[0].values()
    assert [values[n] for n in ("gamma", "action_noise", "closeness_bonus")] == [0.8, 0.07, 0.7]
    assert values["weight_decay"] == 0.1


class Barge(Point):
    """It is slow, and its goal has four numbers."""

    def __init__(self, dense):
        super().__init__(dense=dense)
        self.observation_space = gym.spaces.Dict(
            dict.fromkeys(self.observation_space, gym.spaces.Box(-9, 9, (4,), float))
        )

    def step(self, action):
        return super().step(np.float32([1, 0] + (action - [1, 0]) / 10))

    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved[..., :2], desired[..., :2], info)

    def observe(self):
        return {name: np.r_[values, 0, 0] for name, values in super().observe().items()}


def test_a_slow_pose_keeps_its_dense_reward_unless_the_user_asks_otherwise():
    def barge(dense=True):
        return gym.wrappers.TimeLimit(Barge(dense), 100)

    values, said, driver = built(barge)
    assert (values["sparse_reward"], values["n_step"], values["closeness_bonus"]) == (False, 3, 0)
    assert driver.buffer.task.tolerance is None
    assert not any("uses its sparse form" in line for line in said)
    assert built(barge, sparse_reward=True)[2].buffer.task.tolerance is not None
    assert built(lambda: barge(dense=False))[0]["progress_bonus"] == 0.6


def test_a_slow_place_gets_routes():
    settings = resolve("her", find("her"), EnvSource(point), None, {}, {}).replace(gamma=0.9)
    found = Survey(320, distance=17, speed=0.05, crossing=340)
    chosen = sized(settings, found, 2, 1000, 1)[0].values()
    assert chosen["plan_routes"] and chosen["progress_bonus"] > 0 == chosen["closeness_bonus"]
    assert not sized(settings.replace(driver="compiled"), found, 2, 1000, 1)[0].is_on("plan_routes")


def test_the_name_the_seed_and_the_units_of_an_env_decide_nothing():
    def chosen(env, **given):
        return built(env, **given)[0] | {"seed": 0, "least_deviation": 0}

    gym.register("HandReachLookalike-v0", Point, max_episode_steps=20, disable_env_checker=True)
    assert chosen("HandReachLookalike-v0") == chosen(point)
    assert chosen(lambda: point(scale=1000), seed=5) == chosen(point)


def test_a_users_choice_wins_even_if_it_is_the_plain_default():
    given = {"n_step": 2, "movement_share": 0.75, "action_noise": 0.2, "steps": 1_000_000}
    values = built(point, horizon_share=2, **given)[0]
    assert {name: values[name] for name in given} == given
    assert (values["gamma"], values["noise_bursts"]) == (1 - 1 / 40, 0)
    assert values["updates_per_step"] == 0.4
    assert built(point, steps=20_000)[0]["updates_per_step"] == 1
    assert built(point, workers=6)[0]["num_envs"] == 6
    assert built(point, "sac", hindsight="future")[0]["action_noise"] == 0


@pytest.mark.parametrize("off", [{"preset": "paper"}, {"sizing": False}, {"name": "ddpg"}])
def test_without_sizing_nothing_is_measured(off):
    values = built(point, **off)[0]
    assert (values["measured"], values["noise_bursts"]) == ("", 0)


def test_an_instance_is_measured_briefly_and_stays_one_env():
    env = gym.wrappers.RecordEpisodeStatistics(point())
    values = built(env)[0]
    assert "In 80 random steps" in values["measured"]
    assert (list(env.length_queue), values["num_envs"]) == ([20] * 4, 1)


def test_params_json_repeats_a_sized_run_and_resuming_it_is_exact(tmp_path):
    def weights(run):
        return run.policy.act(puck().reset(seed=0)[0]).tolist()

    options = {"quiet": True, "steps": 400, **QUICK}
    whole = afterwit.train("her", puck, out=tmp_path / "whole", **options)
    params = whole.dir / "params.json"
    again = afterwit.train("her", puck, out=tmp_path / "again", config=params, quiet=True)
    cut = afterwit.train("her", puck, out=tmp_path / "cut", callback=lambda _: True, **options)
    assert cut.steps < whole.steps
    resumed = afterwit.resume(cut.dir, env=puck, quiet=True)
    assert "lay still" in json.loads(params.read_text())["measured"]
    for run in (again, resumed):
        assert json.loads((run.dir / "params.json").read_text()) == json.loads(params.read_text())
        assert weights(run) == weights(whole)


def test_networks_see_an_angle_the_short_way_round(tmp_path):
    run = afterwit.train(
        "her", lambda: gym.wrappers.TimeLimit(Dial(), 20), out=tmp_path, steps=200, **QUICK
    )
    periods = json.loads((tmp_path / "params.json").read_text())["goal_periods"]
    assert periods == [2 * np.pi, 0]
    seen = point().reset(seed=0)[0]
    turned = seen | {"desired_goal": seen["desired_goal"] + [2 * np.pi, 0]}
    np.testing.assert_allclose(afterwit.load(tmp_path).act(turned), run.policy.act(seen), atol=1e-4)


@pytest.mark.parametrize(
    ("shows", "found"),
    [
        (lambda o: o[:20], ((14, 15, 16), (17, 18, 19))),
        (lambda o: np.r_[o[:14], o[14:17] - o[17:20]], ((14, 15), ())),
        (lambda o: o[:14], ((), ())),
    ],
    ids=["tip", "offset", "only joints"],
)
def test_the_tip_is_told_from_joints_and_velocities(shows, found):
    def as_goal(seen):
        return {
            "observation": shows(seen),
            "achieved_goal": seen[17:19],
            "desired_goal": seen[20:22],
        }

    boxes = {n: gym.spaces.Box(-99, 99, v.shape, float) for n, v in as_goal(np.zeros(23)).items()}
    env = gym.wrappers.TransformObservation(gym.make("Pusher-v5"), as_goal, gym.spaces.Dict(boxes))
    assert find_tip(trial.play(env, 0, 16, 20).episodes) == found


def test_a_second_place_that_drifts_does_not_hide_the_tip():
    rng, episodes = np.random.default_rng(0), []
    for _ in range(8):
        tip = rng.normal(0, 0.01, (21, 3)).cumsum(axis=0)
        drift = np.linspace([0, 0, 0], [0.2, 0, 0], 21)
        seen = Observation(tip, np.c_[np.full((21, 3), 0.1), drift], tip, tip)
        now, then = (Observation(*(v[part] for v in seen)) for part in (np.s_[:-1], np.s_[1:]))
        episodes.append(types.SimpleNamespace(observation=now, next_observation=then))
    assert find_tip(episodes) == ((0, 1, 2), (3, 4, 5))


@pytest.mark.parametrize(("carry", "lasting"), [(0, 0), (0.3, 0.1)])
def test_the_approach_bonus_grows_towards_the_object_and_fades_if_in_vain(carry, lasting):
    buffer = built(puck, carry_bonus=carry)[2].buffer
    episode = trial.play(puck(), 0, 1, 20).episodes[0]
    buffer.add(episode.at((slice(None), np.newaxis)))
    approach = buffer.sampler.bonuses[2]
    rows, seen = np.arange(20), episode.next_observation
    gaps = np.linalg.norm(seen.state[:, 2:] - seen.achieved_goal, axis=1) / Point.radius
    expected = 0.7 * (1 - np.log(gaps) / np.log(32))
    np.testing.assert_allclose(approach(buffer.at(rows), seen.desired_goal), expected, atol=1e-4)
    for _ in range(200):
        buffer.add(episode.at((slice(None), np.newaxis)))
    left = approach(buffer.at(rows), seen.desired_goal)
    np.testing.assert_allclose(left, expected * lasting / 0.7, rtol=1e-3)


@pytest.mark.parametrize("lateness", [1, 0.5])
@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_of_the_last_frame_is_found_and_noise_is_not_taken_for_one(lateness, order):
    rng = np.random.default_rng(0)
    frames = np.c_[rng.normal(size=(300, 3)).cumsum(axis=0), np.full(300, 7)]
    late = frames[1:] - lateness * np.diff(frames, axis=0)

    def repeats(*parts):
        state = np.hstack([*parts, rng.normal(size=(299, 6)) * [9, 1, 0.1, 9, 1, 0.1]])
        now, then = (Observation(rows, *[rows[:, :0]] * 3) for rows in (state[:-1], state[1:]))
        return find_repeats(types.SimpleNamespace(observation=now, next_observation=then))

    assert repeats(*[frames[1:], late][::order]) == {1: (4, 8, 0), -1: (0, 4, 4)}[order]
    assert repeats(frames[1:], frames[1:]) == ()


@pytest.mark.parametrize(
    "given", [{"approach_from": "2,9"}, {"approach_to": "4"}, {"goal_periods": "1,2,3"}]
)
def test_indices_that_do_not_fit_the_env_are_refused(given):
    with pytest.raises(afterwit.InputError, match=next(iter(given))):
        built(puck, **given)
