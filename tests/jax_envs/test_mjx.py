import os

import jax
import mujoco
import numpy as np
import pytest

import afterwit
from afterwit.jax_envs.arm_push import ArmPush
from extras import require


def test_many_seeds_of_the_arm_move_as_mujoco_moves_each():
    """MJX_BACKEND=warp tests Warp, which takes a minute to compile."""
    require("mujoco.mjx")
    env, rng = ArmPush(os.environ.get("MJX_BACKEND", "jax")), np.random.default_rng(0)
    start = env.initial(jax.random.key(0))
    tip = env.observation(start, None)["observation"][2:4]
    angles, ctrl = rng.uniform(0, 2 * np.pi, (2, 3)), rng.uniform(-1, 1, (2, 3, 2))
    qpos = np.tile(start.qpos, (2, 3, 1))
    qpos[..., 2:] = tip + 0.06 * np.stack([np.cos(angles), np.sin(angles)], axis=-1)

    step = jax.vmap(jax.vmap(env.physics.step, (0, None, 0)), (0, None, 0))
    after = np.asarray(jax.jit(step)(qpos, start.qvel, ctrl)[0])

    for copy in np.ndindex(2, 3):
        data = mujoco.MjData(env.model)
        data.qpos, data.ctrl = qpos[copy], ctrl[copy]
        mujoco.mj_step(env.model, data, 4)
        np.testing.assert_allclose(after[copy], data.qpos, atol=1e-5)
    assert (np.abs(after - qpos)[..., 2:].max(axis=-1) > 1e-3).sum() >= 4  # Pucks were pushed.


def test_an_unknown_back_end_is_refused():
    with pytest.raises(afterwit.InputError, match="did you mean 'warp'"):
        afterwit.make_env("jax/ArmPush-v0", env_kwargs={"backend": "wrap"})
