"""gym-hil's pick from a sparse reward, with no demonstrations.

pip install gym-hil

Its env always opens a renderer, so with no display set MUJOCO_GL=egl.
"""

import afterwit

# The cube starts at (0.5, 0, 0.02), and the env ends with success once it is above 0.12 m.
TASK = afterwit.GoalTask(
    achieved="environment_state", desired=[0.5, 0, 0.15], tip="agent_pos[15:18]", tolerance=0.04
)


def train(**settings):
    return afterwit.train(
        "her",
        "gym_hil:gym_hil/PandaPickCube-v0",
        env_kwargs={"reset_delay_seconds": 0},  # The pause is for a person at the controls.
        task=TASK,
        success_key="succeed",
        **settings,
    )


if __name__ == "__main__":
    print(afterwit.evaluate(train(steps=50_000).policy, episodes=50))
