"""The algorithms by name."""

from collections.abc import Callable

from afterwit.algorithms.actor_critic import ActorCritic, LearnerSettings
from afterwit.algorithms.ddpg import DDPG, DDPGSettings
from afterwit.algorithms.sac import SAC, TQC, SACSettings, TQCSettings
from afterwit.core.errors import unknown
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.envs.make import Env
from afterwit.networks.build import NetworkSettings
from afterwit.networks.inputs import Encoder, InputSettings
from afterwit.replay import sampler
from afterwit.training import fitting
from afterwit.training.agent import Agent, Recipe
from afterwit.training.exploration import ExplorationSettings
from afterwit.training.off_policy import OffPolicyAgent, OffPolicySettings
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


def _off_policy(algorithm: Callable[..., ActorCritic], *own_records: type) -> Recipe:
    def build(
        settings: Settings, env: Env, is_instance: bool, notices: list[str]
    ) -> tuple[Agent, Settings]:
        settings, goals = fitting.fit(settings, env, is_instance, notices)
        spaces, tolerance = Spaces.of(env), goals.tolerance if goals else None
        precision = () if tolerance is None else tuple((1 / tolerance).tolist())
        encoder = Encoder(settings[InputSettings], spaces, precision)
        shared = settings[LearnerSettings], settings[NetworkSettings], spaces, encoder
        learner = algorithm(*shared, *map(settings.__getitem__, own_records))
        return OffPolicyAgent(settings, learner, goals), settings

    return Recipe((*_OFF_POLICY_RECORDS, *own_records), fitting.defaults, build)


# Names that share a recipe differ in their presets.
RECIPES = {
    **dict.fromkeys(["her", "ddpg", "td3"], _off_policy(DDPG, DDPGSettings)),
    "sac": _off_policy(SAC, SACSettings),
    "tqc": _off_policy(TQC, SACSettings, TQCSettings),
}


def recipe(algorithm: str) -> Recipe:
    if algorithm not in RECIPES:
        raise unknown("algorithm", str(algorithm), RECIPES)
    return RECIPES[algorithm]
