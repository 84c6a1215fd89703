"""LeRobot's, robomimic's and D4RL's files, as written here in the layouts of their own writers."""

import io
import json
import re
import runpy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from PIL import Image

import afterwit
from afterwit.core.settings import Settings
from afterwit.data import layouts
from afterwit.data.demonstrations import Demonstrations, DemoSettings
from afterwit.data.wanted import Wanted
from afterwit.envs import names
from extras import require

av, h5py, pa, pq = map(require, ("av", "h5py", "pyarrow", "pyarrow.parquet"))

LENGTHS, FPS, FRAME = (3, 5, 4), 10, (96, 128, 3)
STATE, WORLD, TOP = "observation.state", "observation.environment_state", "observation.images.top"
SEEN = np.array([[n, t] for n, length in enumerate(LENGTHS) for t in range(length)], "f4")
TINY = {"steps": 16, "batch_size": 4, "hidden": 8, "eval_episodes": 0, "quiet": True}


def frame(episode, step):
    """Its left half tells the episode and the step, and its right half is blue."""
    pixels = np.full(FRAME, (0, 0, 200), np.uint8)
    pixels[:, :64] = 40 + 80 * episode, 40 + 40 * step, 100
    return pixels


def write_video(path, rows, codec="libx264"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as video:
        stream = video.add_stream(codec, FPS, height=FRAME[0], width=FRAME[1])
        for row in rows:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame(*row), "rgb24")))
        video.mux(stream.encode())


def write_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def png(row):
    Image.fromarray(frame(*row)).save(content := io.BytesIO(), "PNG")
    return {"bytes": content.getvalue(), "path": "frame.png"}


def lerobot(folder, version="v3.0", camera="video", codec="libx264", **more):
    columns = {STATE: SEEN, WORLD: -SEEN[:, :1], "action": SEEN / 10, **more}
    features = {n: {"dtype": v.dtype.name, "shape": v.shape[1:] or [1]} for n, v in columns.items()}
    columns = {n: (v[:, 0] if v.shape[1:] == (1,) else v).tolist() for n, v in columns.items()}
    episode, step = SEEN.T.astype(int)
    columns |= {"episode_index": episode, "frame_index": step, "timestamp": np.float32(step / FPS)}
    features |= {TOP: {"dtype": camera, "shape": FRAME}} if camera else {}
    columns |= {TOP: list(map(png, SEEN))} if camera == "image" else {}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "features": features}
    (folder / "meta").mkdir(parents=True)
    meta = {"episode_index": [0, 1, 2], "length": LENGTHS}
    if version == "v3.0":
        file = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        info |= {
            "data_path": f"data/{file}.parquet",
            "video_path": "videos/{video_key}/" + file + ".mp4",
        }
        for group in ("data", f"videos/{TOP}"):
            meta |= {f"{group}/{key}_index": [0] * 3 for key in ("chunk", "file")}
        ends = np.cumsum((0, *LENGTHS)) / FPS
        meta |= {f"videos/{TOP}/from_timestamp": ends[:-1], f"videos/{TOP}/to_timestamp": ends[1:]}
        write_table(folder / "meta/episodes/chunk-000/file-000.parquet", meta)
        write_table(folder / "data/chunk-000/file-000.parquet", columns)
        if camera == "video":
            write_video(folder / f"videos/{TOP}/chunk-000/file-000.mp4", SEEN, codec)
    else:
        chunk, file = "chunk-{episode_chunk:03d}", "episode_{episode_index:06d}"
        info["data_path"] = f"data/{chunk}/{file}.parquet"
        info["video_path"] = f"videos/{chunk}/{{video_key}}/{file}.mp4"
        lines = (json.dumps({"episode_index": n, "length": k}) for n, k in enumerate(LENGTHS))
        (folder / "meta/episodes.jsonl").write_text("\n".join(lines) + "\n")
        for n in range(3):
            own = {"episode_chunk": n // 2, "episode_index": n, "video_key": TOP}
            write_table(
                folder / info["data_path"].format(**own), pa.table(columns).filter(episode == n)
            )
            if camera == "video":
                write_video(folder / info["video_path"].format(**own), SEEN[episode == n], codec)
    (folder / "meta/info.json").write_text(json.dumps(info))
    return str(folder)


def robomimic(path, has_next=True):
    with h5py.File(path, "w") as file:
        for n in range(11):
            seen = np.array([[n, t] for t in range(5 + n % 2)], float)
            arrays = {"actions": seen[:-1] / 20, "states": seen[:-1]}
            arrays["dones"] = arrays["rewards"] = seen[:-1, 1] >= (2 if n else 3)
            for group, rows in {"obs": seen[:-1], "next_obs": seen[1:]}.items():
                if group == "obs" or has_next:
                    arrays |= {f"{group}/object": rows, f"{group}/hand": -rows[:, :1]}
            file.update({f"data/demo_{n}/{name}": values for name, values in arrays.items()})
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        file["mask/valid"] = np.array(["demo_10", "demo_2"], "S")
    return str(path)


def numbers(width):
    return Box(-20, 20, (width,))


def image(*shape):
    return Box(0, 255, shape or FRAME, np.uint8)


class Sampled(gym.Env):
    """Its third step succeeds."""

    def __init__(self, observations, actions=None):
        self.observation_space, self.action_space = observations, actions or Box(-1, 1, (2,))
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.t, self.seen = 0, self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        self.t, self.seen, self.action = self.t + 1, self.observation_space.sample(), action
        return self.seen, self.t / 2, self.t == 3, False, {"is_success": self.t == 3}


def read(source, space=None, keys=(), size=None):
    return layouts.read(str(source), wanted=Wanted.by(space and Sampled(space), keys, size))


@pytest.mark.parametrize(
    "kind",
    [
        ("v3.0", "video"),
        ("v3.0", "video", "libsvtav1"),
        ("v2.1", "video"),
        ("v3.0", "image"),
        ("v2.1", "image"),
    ],
)
def test_each_row_of_a_lerobot_dataset_gets_its_own_frame_scaled_down(kind, tmp_path):
    data = read(lerobot(tmp_path / "set", *kind))
    assert data.action_counts.tolist() == list(LENGTHS)
    assert "rewards" not in data.columns and not data.terminated.any()
    np.testing.assert_array_equal(data.columns[f"observations/{STATE}"], SEEN)
    np.testing.assert_allclose(data.columns["actions"], SEEN / 10)
    frames = data.columns[f"observations/{TOP}"]
    assert (frames.shape, data.shapes) == ((12, 64, 64, 3), {f"observations/{TOP}": FRAME})
    np.testing.assert_allclose(
        frames[:, 9, [9, 50]], [frame(*row)[0, [0, -1]] for row in SEEN], atol=12
    )

    data.save(copy := tmp_path / "copy.npz")
    assert (read(copy).checksum(), read(copy).shapes) == (data.checksum(), data.shapes)
    with pytest.raises(afterwit.InputError, match="image_size must be at most 64"):
        read(copy, size=0)


def test_lerobots_flags_give_rewards_successes_and_endings(tmp_path):
    is_last = np.diff(SEEN[:, 0], append=3) > 0
    flags = {"next.success": is_last & (SEEN[:, 0] == 1), "next.done": is_last | (SEEN[:, 0] == 2)}
    folder = lerobot(tmp_path, camera=None, **flags)
    env = gym.wrappers.TimeLimit(Sampled(Dict(agent_pos=numbers(2))), 3)
    episodes = Demonstrations.of(Settings([DemoSettings], {"demos": folder}), env).episodes
    assert [len(one.reward) for one in episodes] == list(LENGTHS)
    assert [one.terminated[-1] for one in episodes] == [False, True, False]
    assert episodes[1].reward.tolist() == episodes[1].success.tolist() == [0, 0, 0, 0, 1]


def test_parts_fit_an_env_by_either_name_and_others_are_not_decoded(tmp_path):
    folder = lerobot(tmp_path)
    gym_style = Dict(agent_pos=numbers(2), pixels=Dict(top=image(48, 64, 3)))
    data = read(folder, gym_style)
    shapes = {name: values.shape[1:] for name, values in data.observations.items()}
    assert shapes == {"observations/agent_pos": (2,), "observations/pixels/top": (48, 64, 3)}
    assert WORLD in data.notes[0]
    with pytest.raises(
        afterwit.InputError, match=r"\(96, 128, 3\), and the env's top \(64, 64, 3\)"
    ):
        read(folder, Dict(top=image(64, 64, 3)))

    next(tmp_path.rglob("*.mp4")).unlink()
    assert list(read(folder, Dict({WORLD: numbers(1)})).observations) == [f"observations/{WORLD}"]
    assert list(read(folder, keys=["state"]).observations) == [f"observations/{STATE}"]
    joined = read(folder, numbers(3), [WORLD, STATE]).columns["observations"]
    np.testing.assert_array_equal(joined, np.c_[-SEEN[:, 0], SEEN])
    split = read(folder, Dict(a=numbers(1), b=numbers(1), environment_state=numbers(1)), ["b", "a"])
    np.testing.assert_array_equal(split.columns["observations/a"], SEEN[:, 1:])
    for space, keys, fault in [
        (numbers(3), [], "in their order, with --observation-keys"),
        (None, ["observation.stat"], "did you mean 'observation.state'"),
        (Dict(agent_pos=numbers(2), speed=image()), ["speed"], "the env observes speed"),
    ]:
        with pytest.raises(afterwit.InputError, match=fault):
            read(folder, space, keys)


def test_a_part_is_never_taken_for_another():
    assert names.paired(["state", "agent_pos"], ["state"]) == {"state": "state"}
    assert names.sources({"speed": (2,)}, ["place"], lambda _: (2,), ()) == {}
    assert names.sources({"": (2,)}, ["place", "speed"], lambda _: (2,), ()) == {}


def edit_info(folder, **changes):
    path = folder / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_rows(folder, change):
    path = next(folder.glob("data/*/*"))
    pq.write_table(change(pq.read_table(path)), path)


def video_of(folder):
    return next(folder.rglob("*.mp4"))


ROWS, VIDEO = "data/chunk-000/file-000.parquet", f"videos/{TOP}/chunk-000/file-000.mp4"
FAULTS = {
    f"episode 0: {VIDEO}: the file is missing": lambda f: video_of(f).unlink(),
    f"{VIDEO}: it is empty, cut short": lambda f: video_of(f).write_bytes(bytes(500)),
    "git lfs pull": lambda f: video_of(f).write_text("version https://git-lfs.github.com/spec/v1"),
    f"episode 2: {VIDEO}: it has no frame at 1.000 s, for step 2": lambda f: write_video(
        video_of(f), SEEN[:10]
    ),
    f"{ROWS}, episode 2: it has 3 rows, and meta says 4": lambda f: edit_rows(f, lambda t: t[:11]),
    "episode 0: no row has the frame_index 1": lambda f: edit_rows(
        f, lambda t: t.take([0, 2, *range(2, 12)])
    ),
    "episode 0: it has no column action": lambda f: edit_rows(f, lambda t: t.drop(["action"])),
    "meta/info.json: its version is v1.6": lambda f: edit_info(f, codebase_version="v1.6"),
    "../rows.parquet, episode 0: it is outside": lambda f: edit_info(
        f, data_path="../rows.parquet"
    ),
    f"/{TOP}.mp4: it is outside": lambda f: edit_info(f, video_path="/{video_key}.mp4"),
    "{file_index.real}, episode 0: the file is missing": lambda f: edit_info(
        f, data_path="{file_index.real}"
    ),
}


@pytest.mark.parametrize("message", FAULTS, ids=range(len(FAULTS)))
def test_a_fault_in_a_lerobot_dataset_names_its_file_and_episode(message, tmp_path):
    folder = lerobot(tmp_path)
    FAULTS[message](tmp_path)
    checkup = afterwit.check(data=folder)
    assert not checkup.ok and message in checkup.findings[0].message


def test_a_bad_number_and_a_missing_package_are_named(tmp_path, monkeypatch):
    folder = lerobot(tmp_path, action=np.where(SEEN == [1, 3], [0, np.nan], 0)[::-1])
    with pytest.raises(afterwit.InputError, match=f"{ROWS}, episode 0: actions, step 0: nan"):
        afterwit.train("bc", data=folder, out=tmp_path / "run")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(afterwit.InputError, match=r"run: pip install av\.$"):
        read(folder)


@pytest.mark.parametrize("has_next", [True, False])
def test_robomimics_demonstrations_stay_whole_and_in_order(has_next, tmp_path):
    data = read(path := robomimic(tmp_path / "lift.hdf5", has_next), numbers(3), ["object", "hand"])
    assert data.action_counts.tolist() == [4, 5] * 5 + [4]
    assert data.columns["observations"][data.firsts].tolist() == [[n, 0, -n] for n in range(11)]
    assert data.columns["observations"][data.lasts[1]].tolist() == [1, 4 + has_next, -1]
    assert data.terminated.tolist() == [True] + [False] * 10  # The others went on after success.
    masked = read(f"{path}:valid", Dict({"object-state": numbers(2)}))
    assert masked.columns["observations/object-state"][masked.firsts, 0].tolist() == [2, 10]
    assert "with the masks valid. It has 20 steps a second" in str(afterwit.check(data=path))


def test_a_fault_in_an_hdf5_file_names_its_demonstration(tmp_path):
    path, other = robomimic(tmp_path / "lift.hdf5"), robomimic(tmp_path / "other.h5")
    with pytest.raises(afterwit.InputError, match="Unknown mask 'vaild'; did you mean 'valid'"):
        read(f"{path}:vaild")
    for value, fault in [
        (np.zeros((3, 1)), "demo_4: obs/hand has shape (3, 1), and there are 4 actions"),
        (h5py.ExternalLink(other, "data/demo_4/obs/hand"), "hand is a link to another file"),
    ]:
        with h5py.File(path, "a") as file:
            del file["data/demo_4/obs/hand"]
            file["data/demo_4/obs/hand"] = value
        with pytest.raises(afterwit.InputError, match=re.escape(fault)):
            read(path)


def test_d4rls_time_limits_are_no_terminations(tmp_path):
    with h5py.File(tmp_path / "maze.hdf5", "w") as file:
        file.update({"observations": SEEN, "actions": SEEN, "rewards": SEEN[:, 1]})
        file.update({"timeouts": np.arange(12) == 2, "terminals": np.arange(12) == 7})
        file.update({"infos/qpos": SEEN, "metadata/algorithm": "SAC"})
    data = read(tmp_path / "maze.hdf5")
    assert (data.lengths.tolist(), data.terminated.tolist()) == ([2, 5, 3], [False, True, False])
    assert data.notes == ("These arrays are not used: infos/qpos.",)


def test_a_policy_from_data_alone_takes_an_envs_names_and_its_whole_frames(tmp_path):
    folder, keys = lerobot(tmp_path / "set"), [TOP, STATE]
    own = {"observation_keys": keys, "chunk": 1, "network": "mlp", **TINY}
    run = afterwit.train("bc", data=folder, out=tmp_path / "run", **own)
    assert run.policy.info["image_size"] == 64
    policy, top = afterwit.load(run.dir), frame(1, 2)
    action = policy.act({TOP: top, STATE: SEEN[5]})
    policy.reset()
    assert (policy.act({"pixels": {"top": top}, "agent_pos": SEEN[5], "x": 0}) == action).all()
    env = Sampled(Dict(agent_pos=numbers(2), pixels=Dict(top=image(), side=image())))
    assert afterwit.evaluate(policy, env, episodes=1).lengths == (3,)
    (tmp_path / "set").rename(tmp_path / "gone")
    assert afterwit.resume(run.dir, steps=32, quiet=True).steps > run.steps

    own |= {"demos": tmp_path / "gone", "out": tmp_path / "shown"}
    assert afterwit.train("bc", env, **own).policy.info["image_size"] == 64
    assert afterwit.resume(own["out"], env=env, steps=32, quiet=True).steps > run.steps


def test_a_policy_from_joined_parts_is_scored_and_tuned_on_an_env_of_one_array(tmp_path):
    own = {"data": robomimic(tmp_path / "lift.hdf5"), "observation_keys": ["object", "hand"]}
    policy = afterwit.train("bc", out=tmp_path / "run", **own, **TINY).policy
    action = policy.act({"hand": [[-3.0]], "object": [[3.0, 1.0]]})
    policy.reset()
    assert (policy.act([[3.0, 1.0, -3.0]]) == action).all()
    env = Sampled(numbers(3))
    assert afterwit.evaluate(policy, env, episodes=1).lengths == (3,)
    tuned = afterwit.train("bc", env, init=tmp_path / "run", out=tmp_path / "more", **own, **TINY)
    assert afterwit.evaluate(tuned.dir, env, episodes=1).lengths == (3,)


def test_demos_without_rewards_succeed_at_their_end_only_where_nothing_else_pays(tmp_path):
    settings = Settings([DemoSettings], {"demos": lerobot(tmp_path, camera=None)})
    demos = Demonstrations.of(settings, Sampled(Dict(agent_pos=numbers(2))))
    with pytest.raises(afterwit.InputError, match="the env pays for more than success"):
        demos.with_rewards(None)
    first = demos.with_rewards(None, pays_nothing=True)[0]
    assert first.reward.tolist() == first.terminated.tolist() == [0, 0, 1]
    assert not first.truncated.any() and "success pays 1" in demos.data.notes[-1]


def test_data_of_another_rate_than_the_robots_is_refused(tmp_path):
    env, folder = Sampled(numbers(2)), tmp_path / "set"
    afterwit.record(
        lambda _: [0, 0], env, out=folder, format="lerobot", episodes=1, control_rate=500
    )
    with pytest.raises(afterwit.InputError, match="500 steps a second, and control_rate is 400"):
        afterwit.train("sac", env, demos=folder, control_rate=400, out=tmp_path / "run")


def test_the_parts_of_an_action_are_joined_by_their_sorted_keys(tmp_path):
    parts = {"grip": np.arange(12) % 2, "arm": SEEN}
    np.savez(tmp_path / "a.npz", observations=SEEN, **names.leaves(parts, "actions"))
    for source in (str(tmp_path), layouts.Arrays([{"observations": SEEN, "actions": parts}])):
        data = layouts.read(source)
        np.testing.assert_array_equal(data.columns["actions"], np.c_[SEEN, parts["grip"]])
        assert not data.notes


def test_a_robot_holds_when_the_controller_fails(tmp_path):
    env, held = Sampled(numbers(2)), []
    env.hold = lambda: held.append(env.t)
    with pytest.raises(ZeroDivisionError):
        afterwit.record(lambda _: [0, 1 / (2 - env.t)], env, out=tmp_path / "a.npz")
    assert held == [2]


def test_the_example_goes_from_a_folder_to_a_model_that_acts_as_the_policy(tmp_path):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/from_lerobot.py")
    example["teleoperate"](folder := tmp_path / "set", episodes=2)
    run = example["clone"](folder, out=tmp_path / "run", chunk=2, **TINY)
    session = require("onnxruntime").InferenceSession(afterwit.export(run.dir, tmp_path / "a.onnx"))
    exported, seen = example["Exported"](session), example["Robot"]().reset(seed=0)[0]
    exported.reset()
    for _ in range(3):
        np.testing.assert_allclose(exported(seen), run.policy.act(seen), atol=1e-3)


@pytest.mark.parametrize(
    ("space", "actions", "features"),
    [
        (numbers(1), Discrete(3), [STATE]),
        (Dict(agent_pos=numbers(2), pixels=Dict(top=image(5, 7, 3))), None, [STATE, TOP]),
        (Dict(agent_pos=numbers(2), state=image(3, 4)), None, ["observation.agent_pos", STATE]),
    ],
)
def test_a_recorded_lerobot_dataset_is_read_back(space, actions, features, tmp_path):
    for name in ("lerobot", "npz"):
        env, own = Sampled(space, actions), {"episodes": 2, "format": name}
        env.action_space.seed(0)
        afterwit.record(lambda _, e=env: e.action_space.sample(), env, out=tmp_path / name, **own)
    info = json.loads((tmp_path / "lerobot/meta/info.json").read_text())
    assert [name for name in info["features"] if name.startswith("observation")] == features
    theirs, ours = (read(tmp_path / name, space) for name in ("lerobot", "npz"))
    assert theirs.columns.keys() == ours.columns.keys() and theirs.terminated.all()
    for name, values in ours.columns.items():
        steps, slack = [0, 1, 2, 4, 5, 6], 3 * (values.ndim == 4)
        np.testing.assert_allclose(
            theirs.columns[name][steps].ravel(), values[steps].ravel().astype(float), atol=slack
        )
    with pytest.raises(afterwit.InputError, match="already exists"):
        afterwit.record(print, env, out=tmp_path / "lerobot", format="lerobot")


def test_an_episode_to_rerecord_is_left_out_and_an_interruption_keeps_the_others(tmp_path):
    class Fussy(Sampled):
        episode = 0

        def step(self, action):
            self.episode += self.t == 0
            if self.episode == 4:
                raise KeyboardInterrupt
            seen, _, *flags, info = super().step(action)
            return seen, self.episode, *flags, info | {"rerecord_episode": self.episode == 2}

    with pytest.raises(KeyboardInterrupt):
        afterwit.record(lambda _: [0, 0], Fussy(numbers(2)), out=tmp_path, format="lerobot")
    data = read(tmp_path)
    assert data.columns["rewards"][data.firsts].tolist() == [1, 3]
