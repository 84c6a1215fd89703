"""What keeps a run from being compiled."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

from afterwit.algorithms.learner import Learner
from afterwit.algorithms.ppo import PPO
from afterwit.core import code
from afterwit.drivers.compiled.storage import MOST_STEPS
from afterwit.goals.functions import GoalFunction
from afterwit.goals.task import Goals
from afterwit.jax_envs.functional import JaxEnv
from afterwit.maths.moments import Tensor
from afterwit.networks import compiling


def obstacles(learner: Learner, env: JaxEnv, goals: Goals | None) -> Iterator[str]:
    """If there is none, the task's functions can be traced from then on."""
    settings, inputs = learner.settings, learner.network.preprocessor
    values = settings.values()
    yield from (
        name for name, own in settings.rules.items() if own["on_host"] and settings.is_on(name)
    )
    is_cloned = "data" in values or (learner.on_policy and settings.is_on("demos"))
    needs_python = learner.loops_in_python and type(learner).update is not PPO.update
    reasons = {
        "jax_enable_x64": jax.config.values["jax_enable_x64"],
        "action masks": inputs.spaces.mask_width,
        "ranks": values["ranks"] > 1,
        "clip_rewards or end_on_life_loss": values.get("clip_rewards")
        or values.get("end_on_life_loss"),
        "this algorithm": is_cloned or needs_python,
        # They are very slow inside a loop.
        "convolutions on a CPU": inputs.may_convolve and compiling.on_cpu(),
    }
    yield from filter(reasons.get, reasons)
    if learner.on_policy:
        return
    reasons = {
        "frame_stack or an LSTM off-policy": inputs.frames > 1,
        f"over {MOST_STEPS:,} steps off-policy": values["steps"] > MOST_STEPS,
        "a buffer_size below the steps of a cycle": values["buffer_size"]
        < values["num_envs"] * values["cycle_length"],
        "a hindsight function of your own": code.is_function(values["hindsight"]),
        "a compute_reward or compute_terminated that reads info": goals and goals.reads_info,
    }
    yield from filter(reasons.get, reasons)
    blank = np.zeros((1, inputs.spaces.goal_width), "f4")
    for function in goals.functions if goals else ():
        function.traced = jax.vmap(functools.partial(_for_one_row, function, env))
        try:
            jax.eval_shape(function.traced, blank, blank)
        except Exception:  # It is written in NumPy.
            yield f"a task whose {function.name} JAX cannot trace"


def _for_one_row(function: GoalFunction, env: JaxEnv, achieved: Tensor, desired: Tensor) -> Tensor:
    if function.name.startswith("compute_"):  # The env's own.
        return env.goal_function(function.name, achieved, desired, {})
    achieved, desired = (goal.reshape(function.space.shape) for goal in (achieved, desired))
    return jax.numpy.asarray(function.function(achieved, desired, {}), "f4").reshape(())
