"""The demonstrations and logs that tasks learn from. Each is made on first use, with seed 0.

The mazes and the cube are regenerated from the OGBench paper's description (arXiv 2410.20092),
with its envs and planners. They are like its datasets, and are not its files.
"""

import fcntl
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import afterwit
from benchmarks.envs import people, toys
from benchmarks.tasks import RUNS, Task, read

ROWS = 1001  # Of an episode.
MAZE_NOISE, CUBE_NOISE, FETCH_NOISE = 0.5, 0.1, 0.75
Rows = Iterator[tuple[np.ndarray, np.ndarray]]  # An observation, and the action taken there.


def navigate(env_id: str, episodes: int, rng: np.random.Generator) -> Rows:
    """A point follows shortest paths, with noise, to one random goal after another."""
    env = gym.make(env_id, terminate_at_goal=False).unwrapped
    free = env.maze_map == 0
    cells = [tuple(cell) for cell in np.argwhere(free)]

    def is_corridor(i: int, j: int) -> bool:
        sides = free[i - 1, j], free[i + 1, j], free[i, j - 1], free[i, j + 1]
        return sides in ((True, True, False, False), (False, False, True, True))

    goals, waypoints = [cell for cell in cells if not is_corridor(*cell)], {}
    for _ in range(episodes):
        task = {"init_ij": rng.choice(cells), "goal_ij": rng.choice(goals)}
        seen, _ = env.reset(options={"task_info": task})
        for _ in range(ROWS):
            route = env.xy_to_ij(seen), env.xy_to_ij(env.cur_goal_xy)
            if route not in waypoints:
                waypoints[route] = env.get_oracle_subgoal(seen, env.cur_goal_xy)[0]
            heading = waypoints[route] - seen
            heading /= np.linalg.norm(heading) + 1e-6
            action = (heading + rng.normal(0, MAZE_NOISE, 2)).clip(-1, 1)
            yield seen, action
            seen, *_, info = env.step(action)
            if info["success"]:
                env.set_goal(rng.choice(goals))


def play(episodes: int, rng: np.random.Generator) -> Rows:
    """An arm moves a cube to one random place after another, by noisy scripted plans."""
    from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

    env = gym.make("cube-single-v0", terminate_at_goal=False, mode="data_collection")
    planner, env = CubePlanOracle(env=env, noise=CUBE_NOISE), env.unwrapped
    for _ in range(episodes):
        seen, info = env.reset(seed=int(rng.integers(2**31)))
        planner.reset(seen, info)
        for _ in range(ROWS):
            action = planner.select_action(seen, info).clip(-1, 1)
            yield seen, action
            seen, *_, info = env.step(action)
            if planner.done:
                planner.reset(*env.set_new_target())


def write_like_ogbench(path: Path, rows: Rows) -> None:
    observations, actions = (np.array(column, "f4") for column in zip(*rows, strict=True))
    terminals = np.arange(len(actions)) % ROWS == ROWS - 1
    np.savez_compressed(path, observations=observations, actions=actions, terminals=terminals)


def write_fetch(path: Path, episodes: int, rng: np.random.Generator) -> None:
    """The shipped policy with Gaussian noise. The goals and the rewards are left out."""
    name = "FetchPickAndPlace-v4"
    policy, env = afterwit.load(name), gym.make(f"gymnasium_robotics:{name}")
    observations, actions = [], []
    for _ in range(episodes):
        observations.append(env.reset(seed=int(rng.integers(2**31)))[0])
        for _ in range(env.spec.max_episode_steps):
            noise = rng.normal(0, FETCH_NOISE, env.action_space.shape)
            actions.append((policy.act(observations[-1]) + noise).clip(-1, 1).astype("f4"))
            observations.append(env.step(actions[-1])[0])
    parts = {
        f"observations/{key}": np.array([seen[key] for seen in observations], "f4")
        for key in ("observation", "achieved_goal")
    }
    lengths = [env.spec.max_episode_steps] * episodes
    np.savez_compressed(path, **parts, actions=actions, lengths=lengths)


def record(task: Task, path: Path) -> None:
    """The expert is trained, if the task names an algorithm, or else scripted or shipped."""
    expert = toys.steer if task.options.get("scripted") else task.env
    if task.algorithm:

        def reversed_rewards() -> gym.Env:
            return gym.wrappers.TransformReward(gym.make(task.env), np.negative)

        env = reversed_rewards if task.options.get("reversed_rewards") else task.env
        out = path.with_name("expert")
        expert = afterwit.train(task.algorithm, env, out=out, quiet=True, **task.arguments).policy
    afterwit.record(expert, task.env, episodes=task.episodes, seed=0, out=path)


def teleoperate(task: Task, path: Path, rng: np.random.Generator) -> None:
    """A script with people's habits plays until it has enough successes."""
    with gym.make(task.env) as env:
        person = people.PEOPLE[env.spec.id](env, rng)
        afterwit.record(person, env, episodes=task.episodes, only_successes=True, out=path)


def file_of(task: Task) -> Path:
    """The file of a task in the group `data`. Delete it to have it made again."""
    path, kind = RUNS / f"{task.name}.npz", task.options.get("kind")
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        path.with_suffix(".lock").open("w") as lock,
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)  # Runs side by side may want the same file.
        if path.exists():
            return path
        new, rng = Path(scratch, path.name), np.random.default_rng(0)
        np.random.seed(0)  # OGBench draws from NumPy's global generator.
        if kind == "navigate":
            write_like_ogbench(new, navigate(task.env, task.episodes, rng))
        elif kind == "play":
            write_like_ogbench(new, play(task.episodes, rng))
        elif kind == "noisy":
            write_fetch(new, task.episodes, rng)
        elif kind == "people":
            teleoperate(task, new, rng)
        else:
            record(task, new)
        return new.rename(path)


def arguments(task: Task) -> dict[str, Any]:
    """The task's arguments for `afterwit.train`, with files for the names of its data."""
    tasks, settings = read(), task.arguments
    named = (key for key in ("data", "demos") if settings.get(key) in tasks)
    return settings | {key: str(file_of(tasks[settings[key]])) for key in named}


def make(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Makes the file. For demonstrations, it gives their return and that of random play."""
    path = file_of(task)
    if "kind" in task.options:
        return {}
    (actions := afterwit.make_env(task.env).action_space).seed(seed)
    played = afterwit.record(lambda _: actions.sample(), task.env, out=folder / "random.npz")
    with np.load(path) as arrays:
        shown = float(arrays["rewards"].sum()) / task.episodes
    return {"return": round(shown, 1), "random_return": round(played.mean_return, 1)}
