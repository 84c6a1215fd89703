"""Hindsight Experience Replay in minutes on two cores. What is named here is the public surface."""

import importlib
from typing import TYPE_CHECKING, Any

from afterwit.core.errors import Error, InputError
from afterwit.envs import robotics as _robotics

if TYPE_CHECKING:
    from afterwit.additions.curriculum import Practice
    from afterwit.additions.goal_choice import ReplayedSteps
    from afterwit.algorithms.learner import Context, Learner
    from afterwit.core.steps import Batch, Rollout
    from afterwit.formats.policy import Policy
    from afterwit.goals.task import GoalTask
    from afterwit.logs.results import Result, load_results
    from afterwit.networks.custom import Encoder
    from afterwit.run.models import evaluate, load, make_env
    from afterwit.run.report import Report
    from afterwit.run.scoring import Score
    from afterwit.tools.bench import bench_suite as bench
    from afterwit.tools.check import Checkup, check
    from afterwit.tools.export import export
    from afterwit.tools.play import play
    from afterwit.tools.plot import plot
    from afterwit.tools.record import record
    from afterwit.tools.seeds import train_seeds
    from afterwit.tools.sweep import Sweep, sweep
    from afterwit.tools.table import table
    from afterwit.training.runs import Run, resume, train

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Checkup",
    "Context",
    "Encoder",
    "Error",
    "GoalTask",
    "InputError",
    "Learner",
    "Policy",
    "Practice",
    "ReplayedSteps",
    "Report",
    "Result",
    "Rollout",
    "Run",
    "Score",
    "Sweep",
    "bench",
    "check",
    "evaluate",
    "export",
    "load",
    "load_results",
    "make_env",
    "play",
    "plot",
    "record",
    "resume",
    "sweep",
    "table",
    "train",
    "train_seeds",
]

_robotics.patch_on_import()

# Imported on first use, so that `import afterwit` loads neither JAX nor MuJoCo.
_HOMES = {
    **dict.fromkeys(["Result", "load_results"], "logs.results"),
    "GoalTask": "goals.task",
    "Policy": "formats.policy",
    "Encoder": "networks.custom",
    "Practice": "additions.curriculum",
    "ReplayedSteps": "additions.goal_choice",
    **dict.fromkeys(["Context", "Learner"], "algorithms.learner"),
    **dict.fromkeys(["Batch", "Rollout"], "core.steps"),
    **dict.fromkeys(["Checkup", "check"], "tools.check"),
    "record": "tools.record",
    "train_seeds": "tools.seeds",
    "Report": "run.report",
    "export": "tools.export",
    "play": "tools.play",
    "plot": "tools.plot",
    "table": "tools.table",
    "bench": "tools.bench:bench_suite",
    **dict.fromkeys(["Sweep", "sweep"], "tools.sweep"),
    "Score": "run.scoring",
    **dict.fromkeys(["evaluate", "load", "make_env"], "run.models"),
    **dict.fromkeys(["Run", "resume", "train"], "training.runs"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'afterwit' has no attribute {name!r}")
        module, _, inner = _HOMES[name].partition(":")
        return getattr(importlib.import_module(f"afterwit.{module}"), inner or name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
