"""Meta-World's 50 tasks (Yu et al., arXiv 1910.10897) as goal envs with sparse rewards.

Episodes follow TD-MPC2 (Hansen et al., arXiv 2310.16828): fresh placements, 200 steps, no early
end. The physics, the state and info["success"] are the stock env's. meta_world.toml has the goals.
"""

import functools
import importlib.metadata
import tomllib
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.steps import Array

PREFIX = "metaworld/"
_VERSION = "3.1.1"  # The goals are its rules. It pins an old MuJoCo, which it does not need.
_OBJECTS = {"object": slice(4, 7), "second object": slice(11, 14)}
_SHAPES = {  # The groups of axes that each have a distance of their own.
    "ball": [[1, 1, 1]],
    "cylinder": [[1, 1, 0], [0, 0, 1]],
    "box": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
}
# From the side, as the arm hides the table from the stock camera.
_CAMERA = {"lookat": np.array([0, 0.65, 0.15]), "distance": 1.4, "azimuth": 200, "elevation": -30}
_FRAME = 18  # The stock observation is this frame, the last frame and the target.


class Condition(NamedTuple):
    """A point that must be near another. The head of meta_world.toml explains the fields."""

    tolerance: float | Sequence[float]
    measured: str = "object"
    origin: str | None = None
    offset: Sequence[float] = (0.0, 0.0, 0.0)
    height: float | None = None
    shape: str = "ball"


@functools.cache
def tasks() -> dict[str, list[Condition]]:
    table = tomllib.loads((resources.files("afterwit.envs") / "meta_world.toml").read_text("utf-8"))
    return {
        task: [Condition(**row) for row in (rows if isinstance(rows, list) else [rows])]
        for task, rows in table.items()
    }


def register() -> None:
    found = next((one.version for one in importlib.metadata.distributions(name="metaworld")), None)
    if found != _VERSION:
        raise InputError(
            f"These tasks need metaworld {_VERSION}, and {found or 'none'} is installed; "
            f"run: pip install --no-deps metaworld=={_VERSION}"
        )
    for task in tasks():
        if PREFIX + task not in gym.registry:
            gym.register(
                PREFIX + task,
                f"{__name__}:MetaWorld",
                max_episode_steps=200,
                disable_env_checker=True,
                kwargs={"task": task},
            )


class MetaWorld(gym.Env[Any, Array]):
    """`view` goes to the stock env: camera_name, width and height."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 80}  # noqa: RUF012
    default_action_repeat = 2  # The protocol's. The run repeats, so every step is counted.

    def __init__(self, task: str, render_mode: str | None = None, **view: Any) -> None:
        from scipy.linalg import block_diag  # Other envs start without SciPy.

        self.render_mode, self._task, self._conditions = render_mode, task, tasks()[task]
        blocks = [_SHAPES[c.shape] / np.square(c.tolerance) for c in self._conditions]
        self._weights = block_diag(*blocks).T
        self._stock = stock = _stock_env(task, view)
        self.model, self.data = stock.model, stock.data
        self.mujoco_renderer = stock.mujoco_renderer
        self.action_space = gym.spaces.Box(-1, 1, (4,), np.float32)
        width = len(self._weights)
        sizes = {"observation": 2 * _FRAME, "achieved_goal": width, "desired_goal": width}
        self.observation_space = gym.spaces.Dict(
            {key: gym.spaces.Box(-np.inf, np.inf, (n,), np.float64) for key, n in sizes.items()}
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        import mujoco  # Not before an OpenGL backend is chosen.

        super().reset(seed=seed)
        stock = self._stock
        # The stock reset runs twice. The first pass draws the placements and moves the fixtures.
        # Its physics is then wiped, so it need not spend 50 steps on settling the arm.
        stock.np_random, stock._freeze_rand_vec = self.np_random, False
        stock._reset_hand = functools.partial(type(stock)._reset_hand, stock, steps=0)
        stock.reset_model()
        del stock._reset_hand
        # The second pass must find the same placements, or it would observe stale positions.
        stock._freeze_rand_vec, stock.curr_path_length = True, 0
        mujoco.mj_resetData(self.model, self.data)
        observation = stock.reset_model()
        if self._task == "window-close":  # It opens the window, but observes it still closed.
            mujoco.mj_kinematics(self.model, self.data)
            observation[_OBJECTS["object"]] = stock._get_pos_objects()
        stock._prev_obs = observation[_FRAME : 2 * _FRAME] = observation[:_FRAME].copy()
        self._desired = np.concatenate([self._place(c) for c in self._conditions])
        return self._observe(observation), {}

    def step(self, action: Array) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        observation, _, _, truncated, info = self._stock.step(action)
        seen = self._observe(observation)
        reward = float(self.compute_reward(seen["achieved_goal"], self._desired, None))
        return seen, reward, False, truncated, {"success": bool(info["success"])}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        """0 where every condition is met, and -1 elsewhere."""
        distances = np.square(achieved_goal - desired_goal) @ self._weights
        return np.asarray((distances <= 1).all(-1) - 1.0)

    def render(self) -> Any:
        return self.mujoco_renderer.render(self.render_mode)

    def close(self) -> None:
        self._stock.close()

    def _observe(self, observation: Array) -> dict[str, Array]:
        points = [
            self._point(c.measured, observation) - self._point(c.origin, observation)
            for c in self._conditions
        ]
        return {
            "observation": observation[: 2 * _FRAME],
            "achieved_goal": np.concatenate(points),
            "desired_goal": self._desired.copy(),
        }

    def _point(self, name: str | None, observation: Array) -> Any:
        if name is None:
            return 0.0
        if name in _OBJECTS:
            return observation[_OBJECTS[name]]
        return self._stock.tcp_center if name == "fingers" else self.data.site(name).xpos

    def _place(self, condition: Condition) -> Array:
        place = np.array(condition.offset) + (0.0 if condition.origin else self._stock._target_pos)
        if condition.height is not None:
            place[2] = condition.height
        return np.asarray(place)


def _stock_env(task: str, view: dict[str, Any]) -> Any:
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    stock: Any = ALL_V3_ENVIRONMENTS[f"{task}-v3"](**view)
    stock._set_task_called = stock.seeded_rand_vec = True
    stock.mujoco_renderer.default_cam_config = _CAMERA
    # These feed only the dense reward and its report, but for stick-push's test of a grasp.
    stock._gripper_caging_reward = lambda *_, **__: 0.0
    if task != "stick-push":
        stock.touching_object = lambda _: False
    return stock
