"""The learning that Baselines' own tests check, through `afterwit.baselines`."""

from pathlib import Path
from typing import Any

import numpy as np

import afterwit
from afterwit.baselines import logger
from afterwit.baselines.common.vec_env import DummyVecEnv, VecEnv
from afterwit.baselines.run import get_learn_function
from benchmarks.tasks import Task


def learn(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Scores a model that has been saved and loaded again, by episodes or else by steps."""
    envs = DummyVecEnv([lambda: afterwit.make_env(task.env, env_kwargs=task.options.get("kwargs"))])
    train, file = get_learn_function(task.algorithm), folder / "model"
    settings = {"network": "mlp", "seed": seed} | task.settings
    with logger.scoped_configure(str(folder), []):
        train(env=envs, total_timesteps=task.steps, **settings).save(file)
        model = train(env=envs, total_timesteps=0, load_path=file, **settings)
    steps, total, episodes = _played(model, envs), 0.0, 0
    while episodes < task.episodes:
        reward, done = next(steps)
        total, episodes = total + reward, episodes + done
    score = total / episodes if episodes else np.mean([next(steps)[0] for _ in range(10_000)])
    envs.close()
    needed = task.options["above"]
    figures = {"return" if episodes else "reward": round(float(score), 4), "needed": needed}
    return figures | {"ok": int(score > needed)}


def _played(model: Any, envs: VecEnv):
    """Yields each step's reward, and whether it ended an episode."""
    seen, state, dones = envs.reset(), model.initial_state, [False]
    while True:
        actions, _, state, _ = model.step(seen, S=state, M=dones)
        seen, rewards, dones, _ = envs.step(actions)
        yield float(rewards[0]), bool(dones[0])
