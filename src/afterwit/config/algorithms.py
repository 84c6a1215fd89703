"""The algorithms by name, and the settings that each family of learners takes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from afterwit.additions.approach import ApproachSettings
from afterwit.additions.batch_norm import XQCSettings
from afterwit.additions.cameras import CameraSettings
from afterwit.additions.closeness import ClosenessSettings
from afterwit.additions.critics import CriticSettings
from afterwit.additions.curriculum import CurriculumSettings
from afterwit.additions.demonstrations import ImitationSettings
from afterwit.additions.features import FeatureSettings
from afterwit.additions.goal_choice import GoalMixSettings
from afterwit.additions.logged_goals import LoggedGoalSettings
from afterwit.additions.movement import MovementSettings
from afterwit.additions.own_functions import BonusSettings
from afterwit.additions.prediction import PredictionSettings
from afterwit.additions.progress import ProgressSettings
from afterwit.additions.sizing import SizingSettings
from afterwit.algorithms.a2c import A2C
from afterwit.algorithms.acer import ACER
from afterwit.algorithms.acktr import ACKTR
from afterwit.algorithms.bc import BC, BC_SAMPLES
from afterwit.algorithms.ddpg import DDPG
from afterwit.algorithms.dqn import DQN
from afterwit.algorithms.gail import GAILSettings
from afterwit.algorithms.her import HindsightSettings
from afterwit.algorithms.iql import IQL, IQLSettings
from afterwit.algorithms.learner import Learner, OptimiserSettings
from afterwit.algorithms.on_policy import EntropySettings
from afterwit.algorithms.ppo import PPO
from afterwit.algorithms.sac import SAC, TQC
from afterwit.algorithms.trpo import TRPO
from afterwit.config.run_settings import OfflineRunSettings, RunSettings
from afterwit.core import code
from afterwit.core.errors import InputError, unknown
from afterwit.core.settings import names
from afterwit.data.demonstrations import DemoSettings
from afterwit.drivers.cloning import PretrainingSettings
from afterwit.drivers.collection import SignalSettings
from afterwit.drivers.diagnostics import DiagnosticSettings
from afterwit.drivers.exploration import EpsilonSettings, NoiseSettings
from afterwit.drivers.off_policy import OffPolicySettings
from afterwit.drivers.offline import DataSettings, OfflineSettings
from afterwit.drivers.on_policy import RolloutSettings
from afterwit.drivers.rollouts import RewardSettings
from afterwit.envs.games import GameSettings
from afterwit.envs.masks import MaskSettings
from afterwit.goals.task import GoalSettings
from afterwit.networks import heads
from afterwit.networks.chunks import ChunkSettings
from afterwit.networks.inputs import InputSettings
from afterwit.networks.settings import NetworkSettings
from afterwit.replay.priorities import PrioritySettings
from afterwit.replay.sampler import ReplaySettings
from afterwit.replay.segments import SegmentSettings

_NETWORK = (NetworkSettings, InputSettings, MaskSettings, FeatureSettings)
_SHARED = (RunSettings, OptimiserSettings, *_NETWORK, DemoSettings)
_REPLAY = (
    *_SHARED,
    OffPolicySettings,
    ReplaySettings,
    PrioritySettings,
    CameraSettings,
    HindsightSettings,
    GoalSettings,
    GoalMixSettings,
    ImitationSettings,
    PretrainingSettings,
    BonusSettings,
)
_ROLLOUTS = (
    *_SHARED,
    RolloutSettings,
    RewardSettings,
    PretrainingSettings,
    GameSettings,
    SignalSettings,
)
_FOR_ROBOTS = (
    MovementSettings,
    ClosenessSettings,
    ApproachSettings,
    ProgressSettings,
    CurriculumSettings,
    SizingSettings,
)
_OF_Q_HEADS = frozenset({"dueling", "head_layers", "head_norm"})
_NOT_FOR_ACTORS = _OF_Q_HEADS | {"value_network", "initial_deviation"}
_OF_PLAIN_CRITICS = (CriticSettings, DiagnosticSettings)
_OFF_POLICY_DEFAULTS = {"schedule": "linear_to_end", "relative_goals": True}
_CONTINUOUS_DEFAULTS = _OFF_POLICY_DEFAULTS | {
    "learning_rate": 3e-3,
    "learning_rate_end": 0.2,
    "max_gradient_norm": None,
    "weight_decay": 0.2,
    "layers": 3,
    "activation": "hard_swish",
    "learned_norm": False,
    "weight_init": "xavier",
    "achieved_goal_input": None,
    "least_deviation": None,
    "input_clip": 5.0,
    "goal_direction": True,
}
_OFFLINE_DEFAULTS = {
    "magnify_inputs": True,
    "updates": 50_000,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "weight_decay": 0.05,
    "num_envs": 2,
    "learning_starts": 500,
    "updates_per_step": 2.0,
    "hindsight_ratio": 2,
    "random_actions": 0.0,
}
_DISCRETE_DEFAULTS = _OFF_POLICY_DEFAULTS | {
    "learning_rate": 1e-3,
    "max_gradient_norm": 10.0,
    "output_scale": 0.1,
    "scale_values": False,
    "moments_from": "steps",
}


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """All that the rest of the package knows of an algorithm."""

    learner: Learner
    records: tuple[type, ...]  # Its settings.
    excluded: frozenset[str]  # Names in those records that mean nothing to it.
    defaults: Mapping[str, Any]  # Where they differ from the records'. Presets come on top.
    presets: str | None = None  # The file of its presets, if that has not its own name.

    @property
    def names(self) -> set[str]:
        return {name for record in self.records for name in names(record)}


def describe(learner: Learner, *more: type) -> Algorithm:
    """A learner takes the settings of its family, its own `records`, and `more`."""
    own = (*learner.records, *more)
    if learner.on_policy:
        excluded = (
            _OF_Q_HEADS | {"critic_norm"} | ({"weight_decay"} if type(learner) is ACKTR else set())
        )
        shared = (*_SHARED, EntropySettings, GameSettings) if type(learner) is BC else _ROLLOUTS
        return Algorithm(learner, (*shared, *own), excluded, {})
    if learner.head in heads.BOUNDED:
        if isinstance(learner, DDPG):
            own += (PredictionSettings, XQCSettings)
            own += () if isinstance(learner, SAC) else _OF_PLAIN_CRITICS
        records = (*_REPLAY, NoiseSettings, *_FOR_ROBOTS, *own)
        excluded = _NOT_FOR_ACTORS | ({"atoms"} if isinstance(learner, TQC) else set())
        return Algorithm(learner, records, excluded, _CONTINUOUS_DEFAULTS)
    records = (*_REPLAY, EpsilonSettings, GameSettings, SignalSettings, *own)
    return Algorithm(learner, records, frozenset({"critic_norm"}), _DISCRETE_DEFAULTS)


_DDPG = describe(DDPG())
_BC = describe(BC(), ChunkSettings, DataSettings, HindsightSettings)
_IQL = Algorithm(
    IQL(),
    (
        *(OfflineRunSettings, *_SHARED[1:], DataSettings, OfflineSettings, IQLSettings),
        ChunkSettings,
        *(OffPolicySettings, ReplaySettings, CameraSettings, NoiseSettings),
        *(HindsightSettings, LoggedGoalSettings, GoalSettings),
    ),
    _NOT_FOR_ACTORS
    | {"warm_up_noise", "wrist_actions", "reward_scale", "scale_values"}
    | {"moments_from", "sparse_reward", "first_threshold"},
    _CONTINUOUS_DEFAULTS | _OFFLINE_DEFAULTS,
)
_GAIL = {"trpo": describe(TRPO(), GAILSettings), "ppo": describe(PPO(), GAILSettings)}
# Names that share an algorithm differ in their presets.
ALGORITHMS = {
    # With hindsight, the critics for control from states gain nothing.
    "her": dataclasses.replace(_DDPG, excluded=_DDPG.excluded | set(names(XQCSettings))),
    **dict.fromkeys(["ddpg", "td3"], _DDPG),
    "sac": describe(SAC()),
    "tqc": describe(TQC()),
    "dqn": describe(DQN()),
    **dict.fromkeys(["ppo", "ppo1", "ppo2"], describe(PPO())),
    "a2c": describe(A2C()),
    "trpo": describe(TRPO()),
    "acktr": describe(ACKTR()),
    "acer": describe(ACER(), SegmentSettings),
    "bc": dataclasses.replace(_BC, defaults={"hindsight": "none", "steps": BC_SAMPLES}),
    "iql": _IQL,
    "gail": _GAIL["trpo"],
}


def find(algorithm: str | Learner, chosen: Mapping[str, Any] | None = None) -> Algorithm:
    """A name, a user's learner, or that as module:name. GAIL follows `chosen`'s optimiser."""
    if isinstance(algorithm, str) and ":" not in algorithm:
        if algorithm not in ALGORITHMS:
            raise unknown("algorithm", algorithm, ALGORITHMS)
        optimiser = str((chosen or {}).get("optimiser")) if algorithm == "gail" else ""
        return _GAIL.get(optimiser, ALGORITHMS[algorithm])
    learner = code.lookup(algorithm) if isinstance(algorithm, str) else algorithm
    if isinstance(learner, type) and issubclass(learner, Learner):
        learner = learner()
    if not isinstance(learner, Learner):
        raise InputError(f"algorithm must be a name or an afterwit.Learner, not {algorithm!r}.")
    described = describe(learner)
    if learner.on_policy:
        return dataclasses.replace(described, presets="")
    presets = "ddpg" if learner.head in heads.BOUNDED else "dqn"
    if isinstance(learner, DDPG | DQN):
        return dataclasses.replace(described, presets=presets)
    # Its own loss may clone already, and it has no critic that afterwit could ask.
    defaults, excluded = (
        {**described.defaults, "cloning_weight": 0},
        described.excluded | {"q_filter", "q_margin"},
    )
    return Algorithm(learner, described.records, excluded, defaults, presets)
