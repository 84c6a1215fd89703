"""Whether a run gets the compiled driver, and if not, why."""

from collections.abc import Iterator
from typing import Any

import jax

from afterwit.additions import goal_choice, movement, objects, prediction
from afterwit.algorithms.her import HindsightBuffer
from afterwit.algorithms.ppo import PPO
from afterwit.config.run_settings import RunSettings
from afterwit.core.errors import InputError
from afterwit.core.settings import Settings
from afterwit.drivers.collection import SignalSettings
from afterwit.drivers.compiled import batching, program
from afterwit.drivers.compiled.off_policy import CompiledOffPolicy
from afterwit.drivers.compiled.on_policy import CompiledOnPolicy
from afterwit.drivers.compiled.storage import MOST_STEPS
from afterwit.drivers.driver import Driver
from afterwit.drivers.off_policy import OffPolicyDriver
from afterwit.drivers.on_policy import OnPolicyDriver
from afterwit.envs import jax_names
from afterwit.goals.task import Goals
from afterwit.networks import compiling
from afterwit.replay.buffer import ReplayBuffer

# The parts of the host's replay that have a traced form. Any other needs the host driver.
_TRACED = {
    *HindsightBuffer.__mro__,
    goal_choice.GoalMix,
    movement.Movement,
    movement.Approach,
    prediction.WithStateChanges,
}
_ON_THE_HOST = (
    "demos",
    "prioritised_replay",
    "parameter_noise",
    "diagnostics",
    "workers",
    "goal_images",
    "image_shift",
    "curriculum",
    "progress_bonus",
    "stall_steps",
)


def chosen(
    host: Driver, env: Any, settings: Settings, is_instance: bool, notices: list[str]
) -> tuple[Driver, Settings]:
    """The host driver, or the compiled one in its place."""
    wanted = settings[RunSettings].driver
    stand_in: Any = None if is_instance else jax_names.behind(env)
    if wanted == "host" or (wanted == "auto" and not stand_in and not batching.current()):
        return host, settings
    if reason := next(_lacks(host, settings), None) if stand_in else "envs not written in JAX":
        if wanted == "compiled":
            raise InputError(f"The compiled driver does not support {reason}; set driver to host.")
        if batching.current():
            raise batching.NotCompiled
        notices.append(f"The compiled driver does not support {reason}, so the host's is used.")
        return host, settings.replace(driver="host")
    if (count := len(program.devices())) > 1:
        notices.append(f"JAX shares the work out over {count} devices.")
    settings = settings.replace(driver="compiled")
    if isinstance(host, OffPolicyDriver):
        settings.mark_idle("the compiled driver collects and learns in turn", "overlap")
        return CompiledOffPolicy(host, stand_in.jax_env), settings
    assert isinstance(host, OnPolicyDriver)
    return CompiledOnPolicy(host, stand_in.jax_env), settings


def _lacks(host: Driver, settings: Settings) -> Iterator[str]:
    values = settings.values()
    yield from (name for name in _ON_THE_HOST if values.get(name))
    if jax.config.values["jax_enable_x64"]:
        yield "jax_enable_x64"
    if values["action_mask"] != "none":
        yield "action masks"
    if values["ranks"] > 1:
        yield "ranks"
    if settings.get(SignalSettings) not in (None, SignalSettings()):
        yield "clip_rewards or end_on_life_loss"
    if type(host) not in (OffPolicyDriver, OnPolicyDriver):
        yield "this algorithm"
    assert isinstance(host, OffPolicyDriver | OnPolicyDriver)
    learner, preprocessor = host.learner, host.learner.network.preprocessor
    if learner.loops_in_python and type(learner).update is not PPO.update:
        yield "this algorithm"
    if preprocessor.may_convolve and compiling.on_cpu():  # They are very slow inside a loop.
        yield "convolutions on a CPU"
    if isinstance(host, OffPolicyDriver):
        if preprocessor.frames > 1:
            yield "frame_stack or an LSTM off-policy"
        if values["steps"] > MOST_STEPS:
            yield f"over {MOST_STEPS:,} steps off-policy"
        if values["buffer_size"] < host.num_envs * host.cycle_length:
            yield "a buffer_size below the steps of a cycle"
        yield from _lacks_in_replay(host.buffer)


def _lacks_in_replay(buffer: ReplayBuffer) -> Iterator[str]:
    if isinstance(buffer, goal_choice.UsersGoals):
        yield "a hindsight function of your own"
    if isinstance(buffer, objects.OneAtATime):
        yield "goal_objects"
    yield from (f"the replay of {k.__name__}" for k in type(buffer).__mro__[1:] if k not in _TRACED)
    if goals := getattr(buffer, "goals", None):
        if type(goals) is not Goals or goals.overrides_step:
            yield "a GoalTask, a tolerance or the sparse form of a dense reward"
        if goals.reads_info:
            yield "a compute_reward or compute_terminated that reads info"
