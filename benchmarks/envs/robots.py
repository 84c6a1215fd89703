"""Torque-driven MuJoCo robots with goals, which share no code or geometry with Fetch."""

import dataclasses
from collections.abc import Callable

import gymnasium as gym
import mujoco
import numpy as np

_WORLD = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <joint damping="1" armature="0.05"/>
    <geom type="capsule" size="0.03" density="500" condim="1" contype="0" conaffinity="0"/>
    <motor ctrlrange="-1 1"/>
  </default>
  <worldbody>{}</worldbody>
  <actuator>{}</actuator>
</mujoco>"""
_TIP = '<geom type="sphere" size="0.05" pos="{0} 0 0" contype="1"/><site name="tip" pos="{0} 0 0"/>'
_PLANAR_ARM = f"""
<body><joint name="a" axis="0 0 1" range="-2.5 2.5"/><geom fromto="0 0 0 0.3 0 0"/>
  <body pos="0.3 0 0"><joint name="b" axis="0 0 1" range="-2.5 2.5"/><geom fromto="0 0 0 0.25 0 0"/>
    <body pos="0.25 0 0"><joint name="c" axis="0 0 1" range="-2 2"/><geom fromto="0 0 0 0.15 0 0"/>
      {_TIP.format(0.15)}
</body></body></body>"""
# The motors carry the arm's weight, and a table at height 0 stops its tip.
_UPRIGHT_ARM = f"""
<geom type="plane" size="2 2 1" pos="0 0 -0.05" conaffinity="1"/>
<body pos="0 0 0.25" gravcomp="1">
  <joint name="a" axis="0 0 1" range="-2 2"/><joint name="b" axis="0 1 0" range="-1.5 0.8"/>
  <geom fromto="0 0 0 0.35 0 0"/>
  <body pos="0.35 0 0" gravcomp="1">
    <joint name="c" axis="0 1 0" range="0 2.4"/><geom fromto="0 0 0 0.25 0 0"/>
    <body pos="0.25 0 0" gravcomp="1">
      <joint name="d" axis="0 0 1" range="-1.5 1.5"/><geom fromto="0 0 0 0.12 0 0"/>
      {_TIP.format(0.12)}
</body></body></body>"""
_PUCK = """
<body><joint type="slide" axis="1 0 0" damping="5"/><joint type="slide" axis="0 1 0" damping="5"/>
  <geom type="cylinder" size="0.05 0.05" conaffinity="1"/><site name="object"/>
</body>"""
_CRANK = """
<body pos="0.45 0 0"><joint axis="0 0 1" damping="0.1" armature="0.002"/>
  <geom fromto="0 0 0 0.14 0 0" size="0.02" conaffinity="1"/><site name="object" pos="0.14 0 0"/>
</body>"""
_TRAY = """
<body gravcomp="1">
  <joint name="a" axis="1 0 0" range="-0.4 0.4" stiffness="4"/>
  <joint name="b" axis="0 1 0" range="-0.4 0.4" stiffness="4"/><site name="tip" pos="0 0 0.1"/>
  <geom type="box" size="0.3 0.3 0.01"/>
  <body pos="0 0 0.04">
    <joint type="slide" axis="1 0 0" range="-0.3 0.3" damping="0.05" armature="0"/>
    <joint type="slide" axis="0 1 0" range="-0.3 0.3" damping="0.05" armature="0"/>
    <geom type="sphere"/><site name="object"/>
</body></body>"""


@dataclasses.dataclass(frozen=True)
class Task:
    bodies: str
    torques: tuple[float, ...]
    start: tuple[float, ...]  # Joint positions: the motors' first, then the object's.
    start_spread: tuple[float, ...]
    achieved: Callable[[mujoco.MjData], np.ndarray]
    goal: tuple[float, ...]  # The middle of the box that goals are drawn from.
    goal_spread: tuple[float, ...]
    tolerance: float
    steps: int
    is_angle: bool = False


def _last_two(data: mujoco.MjData) -> np.ndarray:
    return data.qpos[-2:]


# fmt: off
TASKS = {
    "arm-reach": Task(
        _UPRIGHT_ARM, (3, 3, 2, 1), (0, -0.8, 1.2, 0), (0.2,) * 4,
        lambda data: data.site("tip").xpos, (0.4, 0, 0.25), (0.12, 0.3, 0.2), 0.02, 50,
    ),
    "arm-push": Task(
        _PLANAR_ARM + _PUCK, (3, 2, 1), (-1.2, 1.6, 0.8, 0.42, 0.08), (0.1, 0.1, 0.1, 0.04, 0.04),
        _last_two, (0.42, 0.2), (0.12, 0.12), 0.05, 60,
    ),
    # The arm starts raised and turned away, so that random play does not touch the puck.
    "arm-find": Task(
        _UPRIGHT_ARM + _PUCK, (2, 2, 2, 1),
        (-1.5, -1.3, 0.5, 0, 0.2, 0.4), (0.1,) * 4 + (0.04, 0.04),
        _last_two, (0.1, 0.42), (0.12, 0.12), 0.05, 100,
    ),
    "crank": Task(
        _PLANAR_ARM + _CRANK, (3, 2, 1), (-1.4, 1.6, 0.8, 0), (0.1, 0.1, 0.1, np.pi),
        lambda data: _wrapped(data.qpos[-1:]), (0,), (np.pi,), 0.2, 80, is_angle=True,
    ),
    "tray": Task(
        _TRAY, (1, 1), (0,) * 4, (0, 0, 0.2, 0.2), _last_two, (0, 0), (0.2, 0.2), 0.02, 80,
    ),
}
# fmt: on


class Robot(gym.Env):
    """It sees its joints, their speeds and where its tip is, and acts 25 times a second."""

    def __init__(self, task: str) -> None:
        self._task = own = TASKS[task]
        motors = zip("abcd", own.torques, strict=False)
        actuators = "".join(f'<motor joint="{joint}" gear="{gear}"/>' for joint, gear in motors)
        self.model = mujoco.MjModel.from_xml_string(_WORLD.format(own.bodies, actuators))
        self.data = mujoco.MjData(self.model)
        self._goal = np.array(own.goal, float)
        self.action_space = gym.spaces.Box(-1, 1, (len(own.torques),))
        self.observation_space = gym.spaces.Dict(
            {n: gym.spaces.Box(-np.inf, np.inf, v.shape, float) for n, v in self._seen().items()}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = self._around(self._task.start, self._task.start_spread)
        self._goal = self._around(self._task.goal, self._task.goal_spread)
        return self._seen(), {}

    def step(self, action):
        self.data.ctrl = action
        mujoco.mj_step(self.model, self.data, nstep=4)
        seen = self._seen()
        reward = float(self.compute_reward(seen["achieved_goal"], self._goal, {}))
        return seen, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        offset = desired_goal - achieved_goal
        distance = np.linalg.norm(_wrapped(offset) if self._task.is_angle else offset, axis=-1)
        return -(distance > self._task.tolerance).astype(np.float32)

    def _around(self, middle, spread) -> np.ndarray:
        return middle + np.array(spread) * self.np_random.uniform(-1, 1, len(middle))

    def _seen(self) -> dict[str, np.ndarray]:
        mujoco.mj_kinematics(self.model, self.data)
        sites = self.data.site_xpos.ravel()
        return {
            "observation": np.concatenate([self.data.qpos, self.data.qvel, sites]),
            "achieved_goal": self._task.achieved(self.data).copy(),
            "desired_goal": self._goal.copy(),
        }


def _wrapped(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi


for name, task in TASKS.items():
    gym.register(f"{name}-v0", Robot, kwargs={"task": name}, max_episode_steps=task.steps)
