"""Every source gives the same steps, and what does not fit is refused by episode and field."""

import gymnasium as gym
import numpy as np
import pytest

import afterwit
from afterwit.cli.main import main
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.data.demonstrations import Demonstrations, DemoSettings
from extras import require
from replays import goals_of
from toy_envs import point, steer
from toy_tasks import Odd


def load(path, env=None, limit=20, **options):
    env = env or point()
    settings = Settings([DemoSettings], {"demos": path, **options})
    return Demonstrations.of(settings, gym.wrappers.TimeLimit(env.unwrapped, limit))


def by_hand(env, controller, seed):
    seen, actions, rewards, infos, over = [env.reset(seed=seed)[0]], [], [], [], False
    while not over:
        actions.append(controller(seen[-1]))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        seen, rewards, infos = [*seen, observation], [*rewards, reward], [*infos, info]
        over = terminated or truncated
    return seen, actions, rewards, infos


def assert_same(ours, theirs, names=("observation", "action", "reward", "next_observation")):
    assert len(ours) == len(theirs)
    for one, other in zip(ours, theirs, strict=True):
        for name in (*names, "terminated", "truncated"):
            np.testing.assert_allclose(
                *(np.hstack(getattr(e, name)) for e in (one, other)), atol=1e-6
            )


@pytest.fixture
def recorded(tmp_path):
    afterwit.record(steer, point, episodes=3, seed=0, out=tmp_path / "ours.npz")
    return tmp_path / "ours.npz"


def test_the_file_is_as_documented(recorded):
    seen, actions, rewards, _ = by_hand(point(), steer, seed=1)
    with np.load(recorded, allow_pickle=False) as file:
        assert (file["format"], file["version"]) == ("afterwit demonstrations", 1)
        assert (file["lengths"].tolist(), file["endings"].tolist()) == ([20] * 3, [0] * 3)
        assert file["observations/achieved_goal"][21:42].tolist() == [
            list(one["achieved_goal"]) for one in seen
        ]
        assert np.array_equal(file["actions"][20:40], actions)
        assert file["rewards"][20:40].tolist() == rewards
    episode = load(recorded).episodes[1]
    np.testing.assert_allclose(episode.action, (np.array(actions) - [1, 0]) / [1, 4], atol=1e-6)
    assert episode.success[-1] == 1


def test_nested_spaces_survive_the_file(tmp_path):
    env = Odd(gym.spaces.MultiDiscrete([[2, 3]], start=[[5, -1]]))
    afterwit.record(lambda _: [[6, 0]], env, episodes=1, seed=0, out=tmp_path / "odd.npz")
    (episode,) = load(tmp_path / "odd.npz", env).episodes
    expected = Spaces.of(env).flatten(
        by_hand(env, lambda _: np.array([[6, 0]]), 0)[0][1:], each=True
    )
    assert np.array_equal(np.hstack(episode.next_observation), np.hstack(expected))
    assert episode.action.tolist() == [[1, 1]] * 10


def test_recording_keeps_what_was_finished_and_overwrites_nothing(recorded, tmp_path):
    calls = iter(range(50))

    def tiring(observation):
        if next(calls) == 45:
            raise KeyboardInterrupt
        return 100 * steer(observation)

    with pytest.raises(KeyboardInterrupt):
        afterwit.record(tiring, point, out=tmp_path / "cut.npz")
    assert len(load(tmp_path / "cut.npz").episodes) == 2
    with pytest.raises(afterwit.InputError, match="already exists"):
        afterwit.record(steer, point, out=recorded)
    with pytest.raises(afterwit.InputError, match="not an action"):
        afterwit.record(lambda _: [1], point, out=tmp_path / "never.npz")
    with pytest.raises(afterwit.Error, match="in a row ended without success"):
        afterwit.record(
            steer, lambda: point(reports=False), out=tmp_path / "n.npz", only_successes=True
        )


def test_the_command_records_what_eval_scores_under_its_seed(short_run, tmp_path):
    out = tmp_path / "demos.npz"
    assert main(["record", str(short_run.dir), "--episodes", "4", "--out", str(out)]) == 0
    returns = tuple(episode.reward.sum() for episode in load(out).episodes)
    assert returns == afterwit.evaluate(short_run.dir, episodes=4, seed=1000).returns


def test_baselines_her_layout_needs_the_flag_and_gets_its_rewards(recorded, tmp_path):
    seen, actions, _, infos = zip(
        *(by_hand(point(), steer, seed) for seed in range(3)), strict=True
    )
    np.savez_compressed(path := tmp_path / "her.npz", acs=actions, obs=seen, info=infos)
    with pytest.raises(afterwit.InputError, match="--unpickle-demos"):
        load(path)
    demonstrations = load(path, unpickle_demos=True)
    assert_same(demonstrations.with_rewards(goals_of(point())), load(recorded).episodes)
    demonstrations.save(tmp_path / "copy.npz")
    assert_same(load(tmp_path / "copy.npz").episodes, demonstrations.episodes)


@pytest.mark.parametrize("lengths", [(6, 6), (6, 4)])
def test_baselines_gail_layout(lengths, tmp_path):
    env, kind = gym.make("Pendulum-v1"), object if len(set(lengths)) > 1 else float
    seen = [np.arange(3.0 * n).reshape(n, 3) / 8 for n in lengths]
    fields = {"obs": seen, "acs": [s[:, :1] / 10 for s in seen], "rews": [s[:, 1] for s in seen]}
    np.savez(path := tmp_path / "gail.npz", **{n: np.array(v, kind) for n, v in fields.items()})
    found = load(path, env, limit=6, unpickle_demos=kind is object)
    assert [len(episode.action) for episode in found.episodes] == list(lengths)
    assert [episode.terminated[-1] for episode in found.episodes] == [n < 6 for n in lengths]
    replayed = found.with_rewards(None)[0]  # Without its last step, whose outcome is unknown.
    assert np.array_equal(replayed.next_observation.state, seen[0][1:])
    found.save(tmp_path / "copy.npz")
    assert load(tmp_path / "copy.npz", env).data.lacks_last.all()
    assert_same(load(tmp_path / "copy.npz", env).episodes, found.episodes)


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_gives_exactly_its_transitions(tmp_path, monkeypatch):
    minari = require("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(point(ends=True))
    for seed in range(3):
        by_hand(env, steer, seed)
    env.create_dataset("point/steered-v0")
    afterwit.record(steer, lambda: point(ends=True), episodes=3, seed=0, out=tmp_path / "ours.npz")
    ours = load(tmp_path / "ours.npz").episodes
    assert all(episode.terminated[-1] for episode in ours)
    for source in ("point/steered-v0", tmp_path / "point" / "steered-v0"):
        assert_same(load(source).episodes, ours)


def changed(values, index, new):
    values = values.astype(float)
    values[index] = new
    return values


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("actions", lambda v: changed(v, 23, 9), r"actions, row 23 .episode 1, step 3.: 9 is out"),
        ("actions", lambda v: v[:, :1], r"the rows of actions have shape \(1,\)"),
        ("actions", lambda v: v[:30], "rewards has 60 rows, and actions 30"),
        ("actions", lambda v: v.astype(str), "actions: it is not an array of numbers"),
        ("rewards", lambda v: changed(v, 59, np.inf), "rewards, row 59 .episode 2, step 19.: inf"),
        (
            "observations/desired_goal",
            lambda v: changed(v, 42, np.nan),
            "row 42 .episode 2",
        ),
        ("observations/observation", None, "observations/observation is missing"),
        ("observations/desired_goal", None, "no observations/desired_goal, so they show no task"),
        ("lengths", lambda v: v[:0], "lengths must be a whole number for each episode"),
        ("lengths", None, "no array named lengths"),
        ("version", lambda v: v + 1, "upgrade afterwit"),
    ],
)
def test_what_does_not_fit_is_refused(recorded, name, change, message):
    arrays = dict(np.load(recorded))
    old = arrays.pop(name)
    np.savez(recorded, **arrays, **({name: change(old)} if change else {}))
    with pytest.raises(afterwit.InputError, match=message):
        load(recorded)


@pytest.mark.parametrize("share", [0, 0.5])
def test_an_empty_or_cut_file_is_refused(recorded, share):
    content = recorded.read_bytes()
    recorded.write_bytes(content[: int(share * len(content))])
    with pytest.raises(afterwit.InputError, match="empty, cut short or damaged"):
        load(recorded)


def test_episodes_can_be_limited_and_actions_clipped(recorded):
    arrays = dict(np.load(recorded))
    np.savez(recorded, **arrays | {"actions": changed(arrays["actions"], 0, 9)})
    (episode,) = load(recorded, demo_episodes=1, clip_demo_actions=True).episodes
    assert episode.action[0].tolist() == [1, 1]
    with pytest.raises(afterwit.InputError, match="holds 3 episodes, and demo_episodes is 4"):
        load(recorded, demo_episodes=4)


def test_observations_far_out_of_bounds_are_refused_and_equal_lengths_are_no_terminations(tmp_path):
    np.savez(path := tmp_path / "far.npz", obs=np.full((2, 5, 3), 3.5), acs=np.zeros((2, 5, 1)))
    with pytest.raises(afterwit.InputError, match=r"observations, row 0 .*: 3\.5 is far"):
        load(path, gym.make("Pendulum-v1"))
    found = load(path, gym.make("Pendulum-v1"), check_demo_bounds=False)
    assert not found.episodes[0].terminated.any()


def test_a_dense_twins_rewards_give_way_to_the_envs(recorded, tmp_path):
    afterwit.record(steer, lambda: point(dense=True), episodes=3, seed=0, out=tmp_path / "d.npz")
    assert_same(load(tmp_path / "d.npz").with_rewards(goals_of(point())), load(recorded).episodes)


def test_demos_may_be_a_folder_of_plain_logs_that_differ_in_their_last_observation(tmp_path):
    seen, actions = np.arange(12.0).reshape(4, 3) / 12, np.array([[0.2], [0.4], [0.6]])
    np.savez(tmp_path / "a.npz", observations=seen, actions=actions, rewards=[1, 2, 3])
    ends = {"rewards": [4, 5, 6], "terminations": [0, 0, 1]}
    np.savez(tmp_path / "b.npz", observations=seen[:3], actions=actions, **ends)
    np.savez(tmp_path / "c.npz", observations=seen[:3], actions=actions, rewards=[7, 8, 9])
    found = load(tmp_path, gym.make("Pendulum-v1"))
    found.save(copy := tmp_path / "copy.npz")
    for demos in (found, load(copy, gym.make("Pendulum-v1"))):
        np.testing.assert_allclose([one.action for one in demos.episodes], [actions / 2] * 3)
        replayed = demos.with_rewards(None)
        assert [one.reward.tolist() for one in replayed] == [[1, 2, 3], [4, 5, 6], [7, 8]]
        assert [one.terminated[-1] for one in replayed] == [False, True, False]
        assert np.array_equal(replayed[0].next_observation.state, seen[1:])


def test_parts_that_the_env_does_not_observe_are_left_unread(recorded):
    before = load(recorded).episodes
    np.savez(recorded, **dict(np.load(recorded)), **{"observations/mission": ["go"] * 63})
    assert_same(load(recorded).episodes, before)
