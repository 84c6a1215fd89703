"""robosuite's Lift from a sparse reward, with no demonstrations.

pip install "mujoco<3.9" h5py numba termcolor opencv-python-headless
pip install --no-deps robosuite==1.5.2
"""

import robosuite
from robosuite.wrappers import GymWrapper

import afterwit

# The table is 0.8 m high, and Lift succeeds once the cube is above 0.84 m.
TASK = afterwit.GoalTask(
    achieved="cube_pos", desired=[0, 0, 0.9], tip="robot0_eef_pos", tolerance=0.04
)


def lift():
    env = robosuite.make(
        "Lift",
        robots="Panda",
        horizon=100,
        has_offscreen_renderer=False,
        use_camera_obs=False,
        hard_reset=False,  # Or every reset builds the simulation anew.
    )
    keys = ["cube_pos", "cube_quat", "robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos"]
    return GymWrapper(env, keys, flatten_obs=False)


def train(**settings):
    return afterwit.train("her", lift, task=TASK, action_repeat=2, **settings)


if __name__ == "__main__":
    print(afterwit.evaluate(train(steps=50_000).policy, lift, episodes=50))
