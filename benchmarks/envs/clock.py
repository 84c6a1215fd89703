"""Simulators that are held to the wall clock, and a script that stands in for the operator."""

import time
from typing import Any

import gymnasium as gym
import numpy as np


class OnTheClock(gym.Wrapper):
    """The physics goes on under the last action while the next is awaited."""

    def __init__(self, env: gym.Env, rate: float, reset_seconds: float) -> None:
        super().__init__(env)
        self._period, self._reset_seconds = 1 / rate, reset_seconds
        self.waits: list[float] = []  # From each observation to its action.
        self.started = 0.0

    def reset(self, **options: Any) -> Any:
        self.started = self.started or time.monotonic()
        end, result = time.monotonic() + self._reset_seconds, self.env.reset(**options)
        time.sleep(max(0, end - time.monotonic()))
        self._last, self._ready = None, time.monotonic()
        self._tick = self._ready
        return result

    def hold(self) -> None:
        self._last = None

    def step(self, action: Any) -> Any:
        self.waits.append((now := time.monotonic()) - self._ready)
        missed, result = int((now - self._tick) / self._period), None
        for one in [self._last] * (missed if self._last is not None else 0) + [action]:
            if not (result and (result[2] or result[3])):
                result = self.env.step(one)
        self._tick += (missed + 1) * self._period
        time.sleep(max(0, self._tick - time.monotonic()))
        self._last, self._ready = action, time.monotonic()
        return result


class Picker:
    """Picks gym-hil's cube with an unsteady hand, from any state."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.reset()

    def reset(self) -> None:
        self._move, self._closing, self._speed = np.zeros(3), 0, self._rng.uniform(0.6, 1)

    def __call__(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        offset = seen["environment_state"] - seen["agent_pos"][15:18]
        aside = np.linalg.norm(offset[:2])
        is_there = aside < 0.015 and abs(offset[2]) < 0.015
        self._closing = (
            self._closing + 1
            if is_there or (self._closing and aside < 0.02 and abs(offset[2]) < 0.03)
            else 0
        )
        aim = offset + np.array([0, 0, 0.04 if aside > 0.02 or self._closing > 3 else 0])
        wanted = self._speed * (20 * aim).clip(-1, 1) + self._rng.normal(0, 0.1, 3)
        self._move += 0.6 * (wanted - self._move)
        return np.float32(np.r_[self._move.clip(-1, 1), 2 * bool(self._closing)])


class Operator(gym.Wrapper):
    """Takes over for a few steps whenever an episode has dragged on, as HIL-SERL's advice is."""

    _PATIENCE, _STEPS = 30, 10

    def __init__(self, env: gym.Env, rng: np.random.Generator) -> None:
        super().__init__(env)
        self._person = Picker(rng)

    def reset(self, **options: Any) -> Any:
        self._seen, info = self.env.reset(**options)
        self._age = 0
        return self._seen, info

    def step(self, action: Any) -> Any:
        turn, self._age = self._age % (self._PATIENCE + self._STEPS), self._age + 1
        if turn == self._PATIENCE:
            self._person.reset()
        action = self._person(self._seen) if turn >= self._PATIENCE else action
        self._seen, *rest, info = self.env.step(action)
        return (
            self._seen,
            *rest,
            info | {"is_intervention": turn >= self._PATIENCE, "teleop_action": action},
        )
