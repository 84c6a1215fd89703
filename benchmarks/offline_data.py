"""Generates the logs that `benchmarks.offline` learns from.

    python -m benchmarks.offline_data pointmaze-medium-navigate data/ [--episodes N]

The mazes and the cube are regenerated from the OGBench paper's description (arXiv 2410.20092),
with its envs and planners. They are like its datasets, and are not its files.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import numpy as np

ROWS = 1001  # Of an episode.
MAZE_NOISE, CUBE_NOISE, FETCH_NOISE = 0.5, 0.1, 0.75
Rows = Iterator[tuple[np.ndarray, np.ndarray]]  # An observation, and the action taken there.


def navigate(maze: str, episodes: int, rng: np.random.Generator) -> Rows:
    """A point follows shortest paths, with noise, to one random goal after another."""
    env = gymnasium.make(f"ogbench:{maze}-v0", terminate_at_goal=False).unwrapped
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

    env = gymnasium.make("cube-single-v0", terminate_at_goal=False, mode="data_collection")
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
    import afterwit

    name = "FetchPickAndPlace-v4"
    policy, env = afterwit.load(name), gymnasium.make(f"gymnasium_robotics:{name}")
    observations, actions, successes = [], [], 0
    for _ in range(episodes):
        observations.append(env.reset(seed=int(rng.integers(2**31)))[0])
        for _ in range(env.spec.max_episode_steps):
            noise = rng.normal(0, FETCH_NOISE, env.action_space.shape)
            actions.append((policy.act(observations[-1]) + noise).clip(-1, 1).astype("f4"))
            seen, *_, info = env.step(actions[-1])
            observations.append(seen)
        successes += info["is_success"]
    parts = {
        f"observations/{key}": np.array([seen[key] for seen in observations], "f4")
        for key in ("observation", "achieved_goal")
    }
    lengths = [env.spec.max_episode_steps] * episodes
    np.savez_compressed(path, **parts, actions=actions, lengths=lengths)
    print(f"The noisy policy succeeded in {successes / episodes:.1%} of {episodes} episodes.")


EPISODES = {
    "pointmaze-medium-navigate": 1000,
    "pointmaze-large-navigate": 1000,
    "cube-single-play": 200,
    "fetch-500": 500,
    "fetch-50": 50,
}


def generate(name: str, folder: Path, episodes: int | None = None, seed: int = 0) -> Path:
    episodes, rng = episodes or EPISODES[name], np.random.default_rng(seed)
    np.random.seed(seed)  # OGBench draws from NumPy's global generator.
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.npz"
    if name.startswith("fetch"):
        write_fetch(path, episodes, rng)
    elif name.startswith("cube"):
        write_like_ogbench(path, play(episodes, rng))
    else:
        write_like_ogbench(path, navigate(name.removesuffix("-navigate"), episodes, rng))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=EPISODES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--seed", type=int, default=0)
    print(generate(**vars(parser.parse_args())))
