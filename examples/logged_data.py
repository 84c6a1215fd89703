"""From a folder of logs to an exported policy. The logs have no rewards and no goals."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import own_goal_env  # noqa: F401  It registers the arm that stands in for a robot here.

import afterwit


def write_logs(folder, count=200):
    """Aimless play, with a file for each time that the robot was switched on."""
    env, rng = gym.make("Arm-v0"), np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        seen = [env.reset(seed=number)[0]]
        actions = np.repeat(rng.uniform(-0.3, 0.3, (10, 2)), 4, axis=0).astype(np.float32)
        seen += [env.step(action)[0] for action in actions]
        parts = {
            f"observations/{key}": [one[key] for one in seen]
            for key in ("observation", "achieved_goal")
        }
        np.savez(folder / f"{number:03}.npz", actions=actions, **parts)


if __name__ == "__main__":
    write_logs(logs := Path("logs"))
    print(afterwit.check(data=logs))

    # Training needs no env. The tolerance says when a goal counts as reached.
    run = afterwit.train("iql", data=logs, tolerance=0.15, updates=4000)
    print(afterwit.export(run.dir, "arm.onnx"))

    print(f"Success: {afterwit.evaluate(run.dir, 'Arm-v0', episodes=50).success_rate:.0%}")
