"""Tasks that people teach by teleoperation, and scripts that stand in for the people.

No person made these demonstrations. The scripts have people's habits: several strategies, pauses,
uneven speed, an unsteady hand, and mistakes that they then correct. They see the true state.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

Plan = Iterator[tuple[np.ndarray, Any]]  # For each step, the move and any grip.


class Person:
    """A controller for `afterwit.record`, which follows `plan` with a human hand."""

    speeds, tremor, pause_chance, longest_pause = (0.6, 1.0), 0.06, 0.02, 7

    def __init__(self, env: gym.Env, rng: np.random.Generator) -> None:
        self.env, self.rng = env.unwrapped, rng

    def plan(self) -> Plan:
        raise NotImplementedError

    def reset(self) -> None:
        self._actions = self._with_habits()

    def __call__(self, observation: Any) -> np.ndarray:
        return next(self._actions).clip(-1, 1).astype(np.float32)

    def _with_habits(self) -> Iterator[np.ndarray]:
        rng, speed, haste, shake = self.rng, self.rng.uniform(*self.speeds), 0.0, 0.0
        for move, grip in self.plan():
            haste = 0.9 * haste + rng.normal(0, 0.08)
            shake = 0.7 * shake + rng.normal(0, 0.7 * self.tremor, len(move))
            yield np.r_[move * speed * np.exp(haste) + shake, grip]
            if rng.random() < self.pause_chance:
                for _ in range(rng.integers(2, self.longest_pause + 1)):
                    yield np.r_[0 * move, grip]


class Obstacle(gym.Env):
    """A point must pass a disc to reach its goal. Its sensor rounds its position to a grid."""

    observation_space, action_space = Box(-1, 1, (2,)), Box(-1, 1, (2,))
    GOAL, _RADIUS, _TOLERANCE, _STEP, _GRID = np.array([0, 0.8]), 0.25, 0.2, 0.05, 0.25

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.array([0, -0.95]) + self.np_random.uniform(-0.03, 0.03, 2)
        return self._sensed(), {}

    def step(self, action):
        self.position = (self.position + self._STEP * np.clip(action, -1, 1)).clip(-1, 1)
        has_hit = bool(np.linalg.norm(self.position) < self._RADIUS)
        is_there = bool(np.linalg.norm(self.position - self.GOAL) < self._TOLERANCE)
        return self._sensed(), float(is_there), has_hit or is_there, False, {"is_success": is_there}

    def _sensed(self) -> np.ndarray:
        return np.float32(np.round(self.position / self._GRID) * self._GRID).clip(-1, 1)


class Driver(Person):
    """Heads for the disc, turns at a place of its own, and passes on each side in turn."""

    tremor, _side = 0.04, 1

    def plan(self) -> Plan:
        rng, self._side = self.rng, -self._side
        side, turn = self._side * rng.uniform(0.45, 0.6), rng.uniform(-0.75, -0.4)
        second_thought = [(-0.25 * side, turn - 0.05)] * (rng.random() < 0.15)
        route = [(0, turn), *second_thought, (side, turn + 0.35), (side, rng.uniform(0.3, 0.5))]
        for place in (*route, self.env.GOAL):
            while (distance := np.linalg.norm(offset := place - self.env.position)) > 0.05:
                yield offset / distance, []


class Robosuite(gym.Env):
    """A Panda with robomimic's low-dimensional observations. Success ends the episode."""

    _KEYS = ("object", "robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos")

    def __init__(self, task: str) -> None:
        import robosuite

        blind = {"has_offscreen_renderer": False, "use_camera_obs": False}
        self.task = robosuite.make(
            task, robots="Panda", ignore_done=True, hard_reset=False, **blind
        )
        self.action_space = Box(-1, 1, (self.task.action_dim,))
        seen = self._observe(self.task.reset())
        self.observation_space = Dict({k: Box(-np.inf, np.inf, v.shape) for k, v in seen.items()})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:  # Its samplers share this generator.
            self.task.rng.bit_generator.state = self.np_random.bit_generator.state
        return self._observe(self.task.reset()), {}

    def step(self, action):
        seen = self._observe(self.task.step(action)[0])
        is_done = bool(self.task._check_success())
        return seen, float(is_done), is_done, False, {"is_success": is_done}

    def close(self) -> None:
        self.task.close()

    def _observe(self, state: dict[str, Any]) -> dict[str, np.ndarray]:
        self.state = state | {"object": state["object-state"]}
        return {key: np.float32(self.state[key]) for key in self._KEYS}


class Lifter(Person):
    """Comes from above or at a slant, with the wrist turned or not, and may close too early."""

    thing, grip_height, clearance = "cube", 0.0, 0.06
    _OPEN, _CLOSED = -1, 1

    def plan(self) -> Plan:
        self.turns_wrist = self.thing == "cube" and self.rng.random() < 0.7
        while True:
            yield from self._grasp()
            yield from self.carry()

    def carry(self) -> Plan:
        yield from self._go(self._place() + np.array([0, 0, 0.1]), self._CLOSED, 0.04)

    def _grasp(self) -> Plan:
        rng, up = self.rng, np.array([0, 0, 1])
        slant = np.r_[rng.normal(0, 0.015, 2), 0] * rng.integers(2)
        above = self._place() + slant + up * self.clearance * rng.uniform(1, 1.6)
        yield from self._go(above, self._OPEN, 0.025)
        if rng.random() < 0.15:
            yield from self._go(self._place() + up * self.clearance, self._OPEN, 0.015)
            yield from self._wait(self._CLOSED, 4)
            yield from self._wait(self._OPEN, 5)
        yield from self._go(self._place() + up * 0.7 * self.clearance, self._OPEN, 0.015)
        yield from self._go(self._place() + up * self.grip_height, self._OPEN, 0.01)
        yield from self._wait(self._CLOSED, rng.integers(6, 10))

    def _place(self) -> np.ndarray:
        return self.env.state[f"{self.thing}_pos"].copy()

    def _go(self, place: np.ndarray, grip: int, tolerance: float) -> Plan:
        for _ in range(60):
            offset = place - self.env.state["robot0_eef_pos"]
            if (distance := np.linalg.norm(offset)) < tolerance:
                return
            move = offset * min(25, 1.2 / distance)
            yield move, [0, 0, self._wrist() * (grip == self._OPEN), grip]

    def _wait(self, grip: int, steps: int) -> Plan:
        for _ in range(steps):
            yield np.zeros(3), [0, 0, 0, grip]

    def _wrist(self) -> float:
        """Towards the nearest angle at which the fingers meet two faces of the cube."""
        if not self.turns_wrist:
            return 0.0
        hand, cube = self.env.state["robot0_eef_quat"], self.env.state["cube_quat"]
        angle = 2 * (np.arctan2(cube[2], cube[3]) - np.arctan2(hand[1], hand[0]))
        return np.clip((angle + np.pi / 4) % (np.pi / 2) - np.pi / 4, -0.3, 0.3)


class CanSorter(Lifter):
    """Carries the can high or low, straight or in a curve, and lets go at varied heights."""

    thing, grip_height, clearance = "Can", 0.015, 0.09

    def carry(self) -> Plan:
        rng, start, height = self.rng, self._place(), self.rng.uniform(1.0, 1.08)
        yield from self._go(np.r_[start[:2], height], self._CLOSED, 0.04)
        if self._place()[2] < start[2] + 0.03:
            return
        end = self.env.task.target_bin_placements[3, :2] + rng.uniform(-0.02, 0.02, 2)
        middle = (start[:2] + end) / 2 + [rng.choice([-0.1, 0, 0.05]), 0]
        yield from self._go(np.r_[middle, height], self._CLOSED, 0.06)
        yield from self._go(np.r_[end, height], self._CLOSED, 0.03)
        yield from self._go(np.r_[end, rng.uniform(0.9, 0.96)], self._CLOSED, 0.02)
        yield from self._wait(self._OPEN, 5)
        yield from self._go(np.r_[end, height], self._OPEN, 0.02)


class FlagOnly(gym.Env):
    """A Meta-World task with its stock observation and no declared goal. Success pays 1 a step."""

    observation_space, action_space = Box(-np.inf, np.inf, (39,), float), Box(-1, 1, (4,))
    default_action_repeat = 2

    def __init__(self, task: str) -> None:
        from afterwit.envs.meta_world import MetaWorld

        self.name, self._task = task, MetaWorld(task)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(self._task.reset(seed=seed)[0]), {}

    def step(self, action):
        seen, *_, info = self._task.step(action)
        return self._observe(seen), float(info["success"]), False, False, info

    def close(self) -> None:
        self._task.close()

    def _observe(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        self.state = np.r_[seen["observation"], self._task._stock._target_pos]
        return self.state


class Operator(Person):
    """Meta-World's own script, after a false start in half of the episodes."""

    speeds, longest_pause = (0.8, 1.1), 4

    def plan(self) -> Plan:
        from metaworld.policies import ENV_POLICY_MAP

        script, astray = ENV_POLICY_MAP[f"{self.env.name}-v3"](), self.rng.uniform(-1, 1, 2)
        for _ in range(self.rng.integers(2) * self.rng.integers(2, 5)):
            yield np.r_[astray, 0], -1
        while True:
            with warnings.catch_warnings(action="ignore"):  # That it passes the bounds.
                action = script.get_action(self.env.state.copy())
            yield action[:3].clip(-1, 1), action[3]


PEOPLE: dict[str, type[Person]] = {}


def _register(name: str, env: type, person: type[Person], steps: int, **kwargs: str) -> None:
    env_id = f"people/{name}-v0"
    gym.register(env_id, env, max_episode_steps=steps, kwargs=kwargs, disable_env_checker=True)
    PEOPLE[env_id] = person


_register("obstacle", Obstacle, Driver, 200)
_register("lift", Robosuite, Lifter, 200, task="Lift")
_register("can", Robosuite, CanSorter, 400, task="PickPlaceCan")
for name in ("basketball", "assembly", "stick-pull"):
    _register(name, FlagOnly, Operator, 200, task=name)
