"""Steps per second of DQN, DDPG and the Atari learners, beside Stable-Baselines3 at equal settings.

Each runs in a process of its own: python -m benchmarks.speed CASE LIBRARY. The clock starts once
learning is under way, so imports and compiling are left out for both.
"""

import sys
import tempfile
import time
from typing import Any, NamedTuple

GAME = "BreakoutNoFrameskip-v4"


class Case(NamedTuple):
    algorithm: str
    env: str
    warm_up: int  # Steps, of which `timed` is a multiple.
    timed: int
    ours: dict[str, Any]
    theirs: dict[str, Any] | None = None


_PLAIN_DQN = {"double_q": False, "dueling": False, "n_step": 1, "num_envs": 1, "layer_norm": False}
_NATURE_CNN = {"network": "cnn", "motion_gain": 1}
_GAME_PPO = Case(
    "ppo",
    GAME,
    1024,
    3072,
    {**_NATURE_CNN, "minibatches": 4, "epochs": 4},
    {"n_steps": 128, "batch_size": 256, "n_epochs": 4},
)
CASES = {
    # The RL Zoo's settings for CartPole.
    "DQN, CartPole": Case(
        "dqn",
        "CartPole-v1",
        2048,
        8192,
        {**_PLAIN_DQN, "hidden": 256, "cycle_length": 256, "updates_per_step": 0.5}
        | {"exploration_share": 0.1},
        {"policy_kwargs": {"net_arch": [256, 256]}, "train_freq": 256, "gradient_steps": 128}
        | {"batch_size": 64, "learning_starts": 1000, "exploration_final_eps": 0.02},
    ),
    "DDPG, Pendulum": Case(
        "ddpg",
        "Pendulum-v1",
        1500,
        3000,
        {"num_envs": 1, "n_step": 1, "actor_share": 1, "activation": "relu"},
        {"policy_kwargs": {"net_arch": [64, 64, 64]}, "train_freq": 50, "gradient_steps": 50}
        | {"batch_size": 256, "learning_starts": 1000},
    ),
    "PPO, Atari": _GAME_PPO,
    "PPO, Atari, workers": _GAME_PPO._replace(ours=_GAME_PPO.ours | {"workers": 2}),
    "DQN, Atari": Case(
        "dqn",
        GAME,
        600,
        1200,
        {**_PLAIN_DQN, **_NATURE_CNN, "prioritised_replay": False, "updates_per_step": 0.25}
        | {"learning_starts": 200, "buffer_size": 10_000},
        {"learning_starts": 200, "buffer_size": 10_000, "exploration_final_eps": 0.01},
    ),
    "DQN, Atari, preset": Case("dqn", GAME, 600, 1200, {"learning_starts": 200}),
    "PPO, Atari, preset": Case("ppo", GAME, 1024, 3072, {}),
    "A2C, Atari": Case("a2c", GAME, 800, 2400, {}),
    "ACER, Atari": Case("acer", GAME, 640, 1920, {"learning_starts": 0}),
    "ACKTR, Atari": Case("acktr", GAME, 1280, 6400, {"cold_updates": 1}),
    "TRPO, Atari": Case("trpo", GAME, 1024, 3072, {}),
}


def ours(case: Case) -> float:
    import afterwit

    times: list[float] = []
    with tempfile.TemporaryDirectory() as out:
        afterwit.train(
            case.algorithm,
            case.env,
            out=out,
            quiet=True,
            steps=case.warm_up + case.timed,
            eval_interval=case.warm_up,
            eval_episodes=0,
            callback=lambda _: times.append(time.perf_counter()),
            **case.ours,
        )
    return times[-1] - times[0]


def stable_baselines3(case: Case) -> float:
    import stable_baselines3 as sb3
    from stable_baselines3.common import env_util, vec_env

    env: Any = case.env
    if env == GAME:
        kind = vec_env.SubprocVecEnv if case.ours.get("workers") else vec_env.DummyVecEnv
        count = 8 if case.algorithm == "ppo" else 1
        copies = env_util.make_atari_env(f"ale_py:{GAME}", count, seed=0, vec_env_cls=kind)
        env = vec_env.VecFrameStack(copies, 4)
    policy = "CnnPolicy" if case.env == GAME else "MlpPolicy"
    model = getattr(sb3, case.algorithm.upper())(policy, env, seed=0, **case.theirs or {})
    model.learn(case.warm_up)
    start = time.perf_counter()
    model.learn(case.timed, reset_num_timesteps=False)
    return time.perf_counter() - start


if __name__ == "__main__":
    chosen, library = CASES[sys.argv[1]], sys.argv[2]
    print(chosen.timed / (ours if library == "afterwit" else stable_baselines3)(chosen))
