"""What to use instead of each of Baselines' modules and names that is not carried over."""

import importlib.abc
from collections.abc import Callable
from typing import Any

_PACKAGE = "afterwit.baselines."
_BY_ADVICE = {
    "name a network, or pass an Equinox module of your own as network": """
        acer.policies common.input common.policies ddpg.models gail.mlp_policy her.actor_critic
        common.models.register common.models.mapping common.models.nature_cnn
        common.models.build_impala_cnn""",
    "pass network, convs, hiddens, dueling and layer_norm to deepq.learn": """
        deepq.models deepq.deepq.build_q_func""",
    "call learn, which returns the model; for an algorithm of your own, subclass "
    "afterwit.Learner": """
        a2c.runner a2c.a2c.Runner acer.buffer acer.runner acer.acer.Acer
        acktr.kfac acktr.kfac_utils acktr.utils acktr.acktr.Runner common.runners
        ddpg.ddpg_learner ddpg.ddpg.DDPG deepq.build_graph deepq.build_act deepq.build_train
        deepq.utils deepq.deepq.ActWrapper her.ddpg her.rollout her.util her.her.train
        her.experiment.config.configure_ddpg ppo1.pposgd_simple.traj_segment_generator
        ppo1.pposgd_simple.add_vtarg_and_adv ppo2.microbatched_model ppo2.model ppo2.runner
        ppo2.ppo2.Runner trpo_mpi.trpo_mpi.traj_segment_generator
        trpo_mpi.trpo_mpi.add_vtarg_and_adv""",
    "no session is needed, and model.save and model.load keep the weights": "common.tf_util",
    "use equinox.nn for layers, common.math_util for discounts, and lrschedule for schedules": """
        a2c.utils""",
    "use afterwit.maths.distributions": "common.distributions",
    "use scipy.sparse.linalg.cg": "common.cg",
    "use common.running_mean_std.RunningMeanStd": """
        common.mpi_running_mean_std common.running_mean_std.TfRunningMeanStd her.normalizer""",
    "use common.mpi_util.mpi_weighted_mean": "common.mpi_moments her.her.mpi_average",
    "run learn under mpirun, where ranks share weights and gradients and choose their GPUs": """
        common.mpi_adam common.mpi_adam_optimizer common.mpi_fork common.mpi_util.sync_from_root
        common.mpi_util.setup_mpi_gpus""",
    "use jax.device_count()": "common.mpi_util.gpu_count",
    "use gymnasium.vector.utils": "common.vec_env.util",
    "FrameStack gives plain arrays": "common.atari_wrappers.LazyFrames",
    "run afterwit.baselines.gail.run_mujoco, or call afterwit.train('gail', env, demos=FILE)": """
        gail.adversary gail.dataset gail.statistics gail.trpo_mpi""",
    "run afterwit eval FILE": "gail.gail-eval",
    "run afterwit record ENV --out FILE": "her.experiment.data_generation",
    "run python -m afterwit.baselines.run --alg=ALG --env=ENV": """
        a2c.run_atari acer.run_atari acktr.run_atari acktr.run_mujoco ddpg.main deepq.experiments
        ppo2.run_atari ppo2.run_mujoco trpo_mpi.run_atari trpo_mpi.run_mujoco""",
    "run afterwit train ppo1 ENV": """
        ppo1.run_atari ppo1.run_humanoid ppo1.run_mujoco ppo1.run_robotics""",
    "run python -m benchmarks run baselines in afterwit's repository": "common.tests",
}
ADVICE = {
    _PACKAGE + name: f"{_PACKAGE}{name} is not carried over from Baselines; {advice}."
    for advice, names in _BY_ADVICE.items()
    for name in names.split()
}


class MissingModules(importlib.abc.MetaPathFinder):
    """It comes last in `sys.meta_path`, so is asked only about modules that do not exist."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        if fullname in ADVICE:
            # Given the module's name, `from package import module` would drop the message.
            raise ModuleNotFoundError(ADVICE[fullname])


def missing_names(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. An import would drop the message of an AttributeError."""

    def refuse(name: str) -> Any:
        if advice := ADVICE.get(f"{module}.{name}"):
            raise ImportError(advice)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return refuse
