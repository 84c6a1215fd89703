"""The demonstrations that the imitation benchmarks learn from. Experts are trained with seed 0."""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import afterwit
from benchmarks.runs import Result

# Name: the env, how its expert is trained (None for the shipped one), and the episodes recorded.
EXPERTS = {
    "pendulum": ("Pendulum-v1", {"algorithm": "sac", "steps": 15_000}, 25),
    "cheetah": ("HalfCheetah-v4", {"algorithm": "ppo"}, 25),
    "falling": ("CartPole-v1", {"algorithm": "ppo", "steps": 20_000}, 25),
    "pick": ("FetchPickAndPlace-v4", None, 100),
}


def make(name: str, folder: Path) -> Result:
    """Writes NAME.npz, and scores the expert and random play as the learners are scored."""
    env, training, episodes = EXPERTS[name]
    if training and not (folder / name).exists():
        # The bad expert is paid for falling.
        source = (
            (lambda: gym.wrappers.TransformReward(gym.make(env), np.negative))
            if name == "falling"
            else env
        )
        afterwit.train(env=source, out=folder / name, eval_episodes=0, quiet=True, **training)
    expert = afterwit.load(folder / name if training else env)
    (folder / f"{name}.npz").unlink(missing_ok=True)
    afterwit.record(expert, env, episodes=episodes, seed=0, out=folder / f"{name}.npz")

    scoring = {"seed": 1, "episodes": 20 if name in ("cheetah", "pick") else 100}
    (actions := afterwit.make_env(env).action_space).seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        chance = afterwit.record(lambda _: actions.sample(), env, out=f"{scratch}/a.npz", **scoring)
    score = afterwit.evaluate(expert, env, **scoring)
    return {"expert": round(score.mean_return, 1), "random": round(chance.mean_return, 1)}
