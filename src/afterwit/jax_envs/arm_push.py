"""A MuJoCo robot on MJX, and the example to copy for a robot of your own."""

from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium.experimental.functional import FuncEnv

from afterwit.jax_envs.mjx import Physics

_LINK, _TOLERANCE, _SUBSTEPS = 0.3, 0.03, 4
_HOME = np.array([-0.9, 1.8])  # Joint angles, with the fingertip straight ahead.
_MODEL = f"""
<mujoco>
  <option timestep="0.0125" integrator="implicitfast" iterations="4" ls_iterations="8"/>
  <default><geom contype="0" conaffinity="0"/><joint armature="0.02"/></default>
  <worldbody>
    <body>
      <joint name="shoulder" axis="0 0 1"/>
      <geom type="capsule" fromto="0 0 0.1 {_LINK} 0 0.1" size="0.02"/>
      <body pos="{_LINK} 0 0">
        <joint name="elbow" axis="0 0 1"/>
        <geom type="capsule" fromto="0 0 0.1 {_LINK} 0 0.1" size="0.02"/>
        <geom name="fingertip" pos="{_LINK} 0 0" size="0.025"/>
      </body>
    </body>
    <body>
      <joint type="slide" axis="1 0 0" damping="8"/>
      <joint type="slide" axis="0 1 0" damping="8"/>
      <geom name="puck" size="0.04" mass="0.2"/>
    </body>
  </worldbody>
  <contact><pair geom1="fingertip" geom2="puck" condim="1" solref="0.03 1"/></contact>
  <actuator>
    <velocity joint="shoulder" kv="20" gear="0.7"/>
    <velocity joint="elbow" kv="20" gear="0.5"/>
  </actuator>
</mujoco>
"""


class State(NamedTuple):
    """Only what MuJoCo cannot work out again, which keeps resets and checkpoints small."""

    qpos: jax.Array  # The shoulder, the elbow, and the puck's x and y.
    qvel: jax.Array
    goal: jax.Array


class ArmPush(FuncEnv[Any, Any, Any, Any, Any, Any, Any]):
    """An arm of two joints pushes a puck across a table to a goal. Actions are joint speeds."""

    max_episode_steps = 50
    action_space = gym.spaces.Box(-1, 1, (2,))
    observation_space = gym.spaces.Dict(
        observation=gym.spaces.Box(-np.inf, np.inf, (10,)),
        achieved_goal=gym.spaces.Box(-np.inf, np.inf, (2,)),
        desired_goal=gym.spaces.Box(-np.inf, np.inf, (2,)),
    )

    def __init__(self, backend: str = "auto") -> None:
        self.model = mujoco.MjModel.from_xml_string(_MODEL)
        self.physics = Physics(self.model, _SUBSTEPS, contacts=1, backend=backend)

    def initial(self, rng: Any, params: Any = None) -> State:
        draws = jax.random.uniform(rng, (3,))
        angles, centre = 2 * jnp.pi * draws[:2], _fingertip(_HOME)
        to_puck, to_goal = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)
        goal = centre + 0.12 * jnp.sqrt(draws[2]) * to_goal
        return State(jnp.concatenate([_HOME, centre + 0.09 * to_puck]), jnp.zeros(4), goal)

    def transition(self, state: State, action: Any, rng: Any, params: Any = None) -> State:
        return State(*self.physics.step(state.qpos, state.qvel, action), state.goal)

    def observation(self, state: State, rng: Any, params: Any = None) -> dict[str, Any]:
        angles, puck = state.qpos[:2], state.qpos[2:]
        tip = _fingertip(angles)
        return {
            "observation": jnp.concatenate([angles, tip, puck - tip, state.qvel]),
            "achieved_goal": puck,
            "desired_goal": state.goal,
        }

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (jnp.linalg.norm(achieved_goal - desired_goal, axis=-1) < _TOLERANCE) - 1.0

    def reward(self, state: Any, action: Any, next_state: Any, rng: Any, params: Any = None) -> Any:
        return self.compute_reward(next_state.qpos[2:], next_state.goal, {})

    def terminal(self, state: State, rng: Any, params: Any = None) -> Any:
        return False

    def state_info(self, state: State, params: Any = None) -> dict[str, Any]:
        return {"is_success": self.compute_reward(state.qpos[2:], state.goal, {}) == 0}


def _fingertip(angles: Any) -> Any:
    headings = jnp.stack([angles[0], angles[0] + angles[1]])
    return _LINK * jnp.stack([jnp.cos(headings).sum(), jnp.sin(headings).sum()])
