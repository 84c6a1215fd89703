"""Other libraries on our tasks. These run in .venv-peers, which has no afterwit.

A task's algorithm is PACKAGE:CLASS, and its settings are that class's arguments.
"""

import pkgutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measures import stock
from benchmarks.tasks import Task

_START = time.perf_counter()


def her(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Trains with HER until it has 90% over 100 episodes, or its seconds are up.

    Its curve is against seconds, not steps.
    """
    from stable_baselines3 import HerReplayBuffer
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env, settings, curve = DummyVecEnv([lambda: stock.make(task.env)]), dict(task.settings), []
    if normalise := task.options["normalise"]:
        env = VecNormalize(env, norm_reward=False, clip_obs=5)
    if noise := settings.get("action_noise"):
        zeros = np.zeros(env.action_space.shape)
        settings["action_noise"] = NormalActionNoise(zeros, zeros + noise)
    model = pkgutil.resolve_name(task.algorithm)(
        "MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, seed=seed, **settings
    )

    def act(seen: Any) -> Any:
        return model.predict(env.normalize_obs(seen) if normalise else seen, deterministic=True)[0]

    def carry_on(*_: Any) -> bool:
        steps, rate = model.num_timesteps, 0.0
        if steps % task.options["test_interval"] == 0:
            if (rate := stock.success(act, task.env, 10, steps)) >= 0.8:
                rate = (rate + 9 * stock.success(act, task.env, 90, steps + 10)) / 10
            curve.append((_seconds(), rate))
        return rate < 0.9 and _seconds() < task.options["seconds"]

    model.learn(10**7, callback=carry_on)
    figures = {"steps": model.num_timesteps, "seconds": _seconds(), "curve": curve}
    return figures | {"success": stock.success(act, task.env, task.episodes)}


def control(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Trains until its seconds are up, and then scores the last policy."""
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    algorithm = pkgutil.resolve_name(task.algorithm)
    model = algorithm("MlpPolicy", stock.make(task.env), seed=seed, **task.settings)
    model.learn(10**7, callback=lambda *_: _seconds() < task.options["seconds"])
    figures = {"steps": model.num_timesteps, "seconds": _seconds()}
    mean, _ = evaluate_policy(model, Monitor(stock.make(task.env)), task.episodes)
    return figures | {"return": round(float(mean), 2)}


def speed(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """The clock starts after the warm-up, so imports and compiling are left out."""
    from stable_baselines3.common import env_util, vec_env

    options, is_game = task.options, "NoFrameskip" in task.env
    kind = vec_env.SubprocVecEnv if options.get("workers") else vec_env.DummyVecEnv
    make = env_util.make_atari_env if is_game else env_util.make_vec_env
    env = make(task.env, options.get("envs", 1), seed=seed, vec_env_cls=kind)
    env = vec_env.VecFrameStack(env, 4) if is_game else env
    env = vec_env.VecNormalize(env) if options.get("normalise") else env
    policy = "CnnPolicy" if is_game else "MlpPolicy"
    model = pkgutil.resolve_name(task.algorithm)(policy, env, seed=seed, **task.settings)
    model.learn(options["warm_up"])
    start, timed = time.perf_counter(), task.steps - options["warm_up"]
    model.learn(timed, reset_num_timesteps=False)
    return {"steps_per_second": round(timed / (time.perf_counter() - start))}


def simulator(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """One stock env, under random actions that were drawn beforehand."""
    env = stock.make(task.env)
    actions = np.random.default_rng(seed).uniform(-1, 1, (task.steps, *env.action_space.shape))
    env.reset(seed=seed)
    start = time.perf_counter()
    for action in actions:
        if env.step(action)[3]:
            env.reset()
    return {"steps_per_second": round(task.steps / (time.perf_counter() - start))}


def rejax(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """rejax's PPO on gymnax's CartPole, once it is compiled."""
    import jax
    from gymnax.environments.classic_control import CartPole
    from rejax import PPO

    class WithOneFlag(CartPole):
        """rejax expects the five values of older gymnax."""

        def step(self, *arguments):
            observation, state, reward, *flags, _ = super().step(*arguments)
            return observation, state, reward, flags[0] | flags[-1], {}

    env, steps = WithOneFlag(), {"total_timesteps": task.steps, "eval_freq": task.steps}
    ppo = PPO.create(env=env, env_params=env.default_params, **steps, **task.settings)
    key = jax.random.PRNGKey(seed)
    train = jax.jit(ppo.replace(eval_callback=lambda *_: ()).train).lower(key).compile()
    start = time.perf_counter()
    jax.block_until_ready(train(key))
    return {"steps_per_second": round(task.steps / (time.perf_counter() - start))}


def _seconds() -> float:
    """A peer is not charged for time in which other programs kept it waiting."""
    return round(min(time.perf_counter() - _START, time.process_time()), 1)
