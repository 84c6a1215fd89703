"""Keeps the released names of modules working after they have moved."""

import importlib
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "afterwit.core.cores": "afterwit.machine.cores",
    "afterwit.core.interrupts": "afterwit.machine.interrupts",
    "afterwit.core.memory": "afterwit.machine.memory",
    "afterwit.envs.atari": "afterwit.envs.games.atari",
    "afterwit.envs.fetch": "afterwit.envs.vectors.fetch",
    "afterwit.envs.frames": "afterwit.envs.games.frames",
    "afterwit.envs.retro": "afterwit.envs.games.retro",
    "afterwit.envs.users_vector": "afterwit.envs.vectors.users_vector",
    "afterwit.envs.vector": "afterwit.envs.vectors.vector",
    "afterwit.envs.workers": "afterwit.envs.vectors.workers",
    "afterwit.networks.policy": "afterwit.formats.policy",
    "afterwit.replay.hindsight": "afterwit.recipe.goal_choice",
    "afterwit.training.evaluation": "afterwit.evaluation.scoring",
    "afterwit.training.models": "afterwit.evaluation.models",
    "afterwit.training.recorder": "afterwit.run.recorder",
}


class OldNames(Loader):
    """For `sys.meta_path`. Importing an old name gives the very module that has the new one."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
