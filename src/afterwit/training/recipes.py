"""The algorithms by name."""

from collections.abc import Callable

from afterwit.algorithms.a2c import A2C
from afterwit.algorithms.acer import ACER
from afterwit.algorithms.acktr import ACKTR
from afterwit.algorithms.actor_critic import ActorCritic, LearnerSettings
from afterwit.algorithms.ddpg import DDPG, DDPGSettings
from afterwit.algorithms.policy_gradient import OptimiserSettings, PolicyGradient
from afterwit.algorithms.ppo import PPO
from afterwit.algorithms.sac import SAC, TQC, SACSettings, TQCSettings
from afterwit.algorithms.trpo import TRPO
from afterwit.core.errors import unknown
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.envs.make import AnyEnv, single
from afterwit.networks.build import NetworkSettings
from afterwit.networks.inputs import Encoder, InputSettings
from afterwit.networks.policy_value import PolicyValue
from afterwit.networks.stochastic import ObservationSettings
from afterwit.networks.trunks import TrunkSettings
from afterwit.replay import sampler
from afterwit.replay.segments import SegmentSettings
from afterwit.training import fitting, on_policy_fitting
from afterwit.training.agent import Agent, Recipe
from afterwit.training.exploration import ExplorationSettings
from afterwit.training.off_policy import OffPolicyAgent, OffPolicySettings
from afterwit.training.on_policy import OnPolicyAgent, RolloutSettings
from afterwit.training.rollouts import RewardSettings
from afterwit.training.run_settings import RunSettings

_OFF_POLICY_RECORDS = (
    RunSettings,
    OffPolicySettings,
    *sampler.RECORDS,
    ExplorationSettings,
    InputSettings,
    NetworkSettings,
    LearnerSettings,
)
_ON_POLICY_RECORDS = (
    RunSettings,
    RolloutSettings,
    RewardSettings,
    ObservationSettings,
    TrunkSettings,
    OptimiserSettings,
)


def _off_policy(algorithm: Callable[..., ActorCritic], *own_records: type) -> Recipe:
    def build(
        settings: Settings, env: AnyEnv, is_instance: bool, notices: list[str]
    ) -> tuple[Agent, Settings]:
        env = single(env, "her, ddpg, td3, sac and tqc")
        settings, goals = fitting.fit(settings, env, is_instance, notices)
        spaces, tolerance = Spaces.of(env), goals.tolerance if goals else None
        precision = () if tolerance is None else tuple((1 / tolerance).tolist())
        encoder = Encoder(settings[InputSettings], spaces, precision)
        shared = settings[LearnerSettings], settings[NetworkSettings], spaces, encoder
        learner = algorithm(*shared, *map(settings.__getitem__, own_records))
        return OffPolicyAgent(settings, learner, goals, one_episode=is_instance), settings

    return Recipe((*_OFF_POLICY_RECORDS, *own_records), fitting.defaults, build)


def on_policy(algorithm: type[PolicyGradient], *more_records: type) -> Recipe:
    def build(
        settings: Settings, env: AnyEnv, is_instance: bool, notices: list[str]
    ) -> tuple[Agent, Settings]:
        settings, spaces = (
            on_policy_fitting.fit(algorithm, settings, env, is_instance, notices),
            Spaces.of(env),
        )
        frames, values = settings[ObservationSettings].frame_stack, algorithm.value_width(spaces)
        network = PolicyValue(settings[TrunkSettings], spaces, frames, values)
        return OnPolicyAgent(settings, algorithm(settings, network), notices), settings

    records = (*_ON_POLICY_RECORDS, *algorithm.records, *more_records)
    return Recipe(records, on_policy_fitting.defaults, build)


# Names that share a recipe differ in their presets.
RECIPES = {
    **dict.fromkeys(["her", "ddpg", "td3"], _off_policy(DDPG, DDPGSettings)),
    "sac": _off_policy(SAC, SACSettings),
    "tqc": _off_policy(TQC, SACSettings, TQCSettings),
    **dict.fromkeys(["ppo", "ppo1", "ppo2"], on_policy(PPO)),
    "a2c": on_policy(A2C),
    "trpo": on_policy(TRPO),
    "acktr": on_policy(ACKTR),
    "acer": on_policy(ACER, SegmentSettings),
}


def recipe(algorithm: str) -> Recipe:
    if algorithm not in RECIPES:
        raise unknown("algorithm", str(algorithm), RECIPES)
    return RECIPES[algorithm]
