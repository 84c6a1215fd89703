"""Trains one peer until it has 90% over 100 episodes, or gets SIGTERM.

Runs in the peers' own virtual environment: python -m benchmarks.peer NAME SEED OUT.json
A stopped run is saved beside OUT.json, and the same command carries it on.
"""

import json
import signal
import sys
import time
from pathlib import Path
from typing import Any

START = time.perf_counter()
ENV, PIXEL_ENV = "FetchPush-v4", "benchmarks.sense_tasks:PixelPoint-v0"
TEST_INTERVALS = {ENV: 4000, PIXEL_ENV: 200}

# Our network, batch, discount, target rate and update ratio, with the RL Zoo's learning rate.
SMALL: dict[str, Any] = {
    "policy_kwargs": {"net_arch": [64, 64, 64]},
    "batch_size": 256,
    "gamma": 0.95,
    "tau": 0.05,
    "learning_rate": 1e-3,
    "learning_starts": 2000,
    "train_freq": 50,
    "gradient_steps": 20,
}
ZOO: dict[str, Any] = {
    "policy_kwargs": {"net_arch": [512, 512, 512], "n_critics": 2},
    "batch_size": 2048,
    "gamma": 0.95,
    "tau": 0.05,
    "learning_rate": 1e-3,
}
# Name: package, class, settings, and whether observations are normalised.
PEERS = {
    "sb3-ddpg-small": ("stable_baselines3", "DDPG", SMALL, True),
    "sb3-tqc-zoo": ("sb3_contrib", "TQC", ZOO, False),
    "sbx-tqc-small": ("sbx", "TQC", SMALL, True),
    "sbx-sac-small": ("sbx", "SAC", SMALL, True),
}
PIXEL_PEERS = {"sb3-sac-cnn": ("stable_baselines3", "SAC", {"gamma": 0.95}, False)}


def main(name: str, seed: int, out: Path) -> None:
    import importlib

    import numpy as np
    from stable_baselines3 import HerReplayBuffer
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    from benchmarks.measure import stock_env, stock_success

    stopping: list[bool] = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    package, algorithm, settings, normalise = (PEERS | PIXEL_PEERS)[name]
    env_id = ENV if name in PEERS else PIXEL_ENV
    if algorithm == "DDPG":
        settings = {**settings, "action_noise": NormalActionNoise(np.zeros(4), np.full(4, 0.2))}
    kind = getattr(importlib.import_module(package), algorithm)
    saved = {part: out.with_suffix(f".{part}") for part in ("model", "replay", "normaliser")}
    before = json.loads(out.read_text()) if out.exists() else {"curve": [], "seconds_in_all": 0}
    env = DummyVecEnv([lambda: stock_env(env_id)])
    if before["seconds_in_all"]:
        env = VecNormalize.load(saved["normaliser"], env) if normalise else env
        model = kind.load(saved["model"], env, seed=seed + before["steps"])
        model.load_replay_buffer(saved["replay"])
    else:
        env = VecNormalize(env, norm_reward=False, clip_obs=5) if normalise else env
        model = kind(
            "MultiInputPolicy",
            env,
            replay_buffer_class=HerReplayBuffer,
            # Its sampling scans the whole buffer, so a small one is kinder.
            buffer_size=300_000 if env_id == ENV else 20_000,
            seed=seed,
            **settings,
        )
    curve: list[list[float]] = before["curve"]

    def seconds() -> float:
        """It is not charged for time in which other programs kept it waiting."""
        spent = min(time.perf_counter() - START, time.process_time())
        return round(before["seconds_in_all"] + spent, 1)

    def success(episodes: int, first_seed: int) -> float:
        def act(seen: Any) -> Any:
            seen = env.normalize_obs(seen) if normalise else seen
            return model.predict(seen, deterministic=True)[0]

        return stock_success(act, env_id, episodes, first_seed)

    def carry_on(*_: Any) -> bool:
        if model.num_timesteps % TEST_INTERVALS[env_id] == 0:
            rate = success(10, model.num_timesteps)
            if confirmed := rate >= 0.8:
                rate = (rate + 9 * success(90, model.num_timesteps + 10)) / 10
            curve.append([model.num_timesteps, seconds(), rate])
            print(*curve[-1], flush=True)
            if confirmed and rate >= 0.9:
                return False
        return not stopping

    model.learn(10**7, callback=carry_on, reset_num_timesteps=not before["seconds_in_all"])
    result = {"steps": model.num_timesteps, "solved": not stopping, "curve": curve}
    result["seconds_in_all"] = seconds()
    if stopping:  # The clock has stopped, so this costs the peer nothing.
        result["stock_success"] = success(100, 2**31)
        model.save(saved["model"])
        model.save_replay_buffer(saved["replay"])
        if normalise:
            env.save(saved["normaliser"])
    else:
        result["stock_success"] = curve[-1][2]
    out.write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
