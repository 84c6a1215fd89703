"""The algorithms by name."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import gymnasium as gym

from afterwit.algorithms.a2c import A2C
from afterwit.algorithms.acer import ACER
from afterwit.algorithms.acktr import ACKTR
from afterwit.algorithms.actor_critic import ActorCritic, LearnerSettings
from afterwit.algorithms.bc import BC
from afterwit.algorithms.ddpg import DDPG, DDPGSettings
from afterwit.algorithms.dqn import DQN, DQNSettings
from afterwit.algorithms.gail import GAILSettings
from afterwit.algorithms.policy_gradient import OptimiserSettings, PolicyGradient
from afterwit.algorithms.ppo import PPO
from afterwit.algorithms.replay_learner import ImitationSettings
from afterwit.algorithms.sac import SAC, TQC, SACSettings, TQCSettings
from afterwit.algorithms.trpo import TRPO
from afterwit.core.errors import InputError, unknown
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Steps
from afterwit.demos.demonstrations import Demonstrations, DemoSettings
from afterwit.envs.games import GameSettings
from afterwit.envs.goals import Goals
from afterwit.envs.make import AnyEnv, single, time_limit
from afterwit.maths.pooling import Pool
from afterwit.networks.build import NetworkSettings
from afterwit.networks.inputs import Encoder, InputSettings
from afterwit.networks.policy_value import PolicyValue
from afterwit.networks.q_network import HeadSettings, QNetwork
from afterwit.networks.stochastic import ObservationSettings
from afterwit.networks.trunks import TrunkSettings
from afterwit.ranks.group import ALONE, Group
from afterwit.replay import sampler
from afterwit.replay.episodes import LONGEST_PIECE
from afterwit.replay.mixed import MixedReplay
from afterwit.replay.movement import MovementSettings
from afterwit.replay.sampler import Replay, ReplaySettings
from afterwit.replay.segments import SegmentSettings
from afterwit.training import fitting, on_policy_fitting, q_fitting
from afterwit.training.agent import Agent, Recipe
from afterwit.training.cloning import CloningAgent, PretrainingSettings
from afterwit.training.collection import SignalSettings
from afterwit.training.exploration import ExplorationSettings
from afterwit.training.imitation import ImitatingAgent
from afterwit.training.off_policy import OffPolicyAgent
from afterwit.training.on_policy import OnPolicyAgent, RolloutSettings, new_actor
from afterwit.training.q_learning import DQNAgent, EpsilonSettings
from afterwit.training.replay_agent import OffPolicySettings
from afterwit.training.rollouts import RewardSettings
from afterwit.training.run_settings import RunSettings

_REPLAY = (RunSettings, OffPolicySettings, *sampler.RECORDS, DemoSettings, ImitationSettings)
_ACTOR_CRITIC = (*_REPLAY, ExplorationSettings, InputSettings, NetworkSettings, LearnerSettings)
_SEEING = (ObservationSettings, TrunkSettings, GameSettings)
_DQN = (*_REPLAY, EpsilonSettings, DQNSettings, HeadSettings, *_SEEING, SignalSettings)
_ON_POLICY = (RunSettings, RolloutSettings, RewardSettings, OptimiserSettings, *_SEEING)


def _off_policy(algorithm: Callable[..., ActorCritic], *own_records: type) -> Recipe:
    def build(
        settings: Settings, env: AnyEnv, is_instance: bool, notices: list[str], group: Group = ALONE
    ) -> tuple[Agent, Settings]:
        env = single(env, "her, ddpg, td3, sac and tqc")
        settings, goals = fitting.fit(settings, env, is_instance, notices)
        spaces, tolerance = Spaces.of(env), goals.tolerance if goals else None
        precision = () if tolerance is None else tuple((1 / tolerance).tolist())
        encoder = Encoder(settings[InputSettings], spaces, precision)
        learner = algorithm(
            *(settings[LearnerSettings], settings[NetworkSettings], spaces, encoder),
            *map(settings.__getitem__, own_records),
            imitation=settings[ImitationSettings],
            pool=_pool(group),
        )

        def as_stored(steps: Steps) -> Steps:
            return encoder.shrink_steps(steps._replace(action=steps.action.clip(-1, 1)))

        like = encoder.shrink(spaces.zeros())
        replay = _replay(settings, env, goals, group, as_stored, like=like)
        agent = OffPolicyAgent(settings, learner, replay, group)
        agent.one_episode = is_instance
        return agent, settings

    return Recipe((*_ACTOR_CRITIC, *own_records), fitting.defaults, build)


def _build_dqn(
    settings: Settings, env: AnyEnv, is_instance: bool, notices: list[str], group: Group = ALONE
) -> tuple[Agent, Settings]:
    env = single(env, "dqn")
    settings, goals = q_fitting.fit(settings, env, is_instance, notices)
    spaces, frames = Spaces.of(env), settings[ObservationSettings].frame_stack
    network = QNetwork(settings[TrunkSettings], spaces, frames, 1, head=settings[HeadSettings])
    learner = DQN(settings[DQNSettings], network, settings[ImitationSettings], _pool(group))
    as_stored = settings[SignalSettings].applied_to
    replay = _replay(settings, env, goals, group, as_stored, like=spaces.zeros(), frames=frames)
    agent = DQNAgent(settings, learner, replay, group)
    agent.one_episode = is_instance
    return agent, settings


def on_policy(
    algorithm: type[PolicyGradient], *more_records: type, agent: type[OnPolicyAgent] = OnPolicyAgent
) -> Recipe:
    def build(
        settings: Settings, env: AnyEnv, is_instance: bool, notices: list[str], group: Group = ALONE
    ) -> tuple[Agent, Settings]:
        if agent is ImitatingAgent:
            _require_demos("gail", settings)
            if settings[RewardSettings].gamma == 1 and settings[GAILSettings].absorbing_state:
                raise InputError("absorbing_state needs a gamma below 1.")
            settings.refuse_if_asked({"clip_rewards": "gail never sees the env's rewards"})
        settings = on_policy_fitting.fit(algorithm, settings, env, is_instance, notices)
        learner = algorithm(settings, _network(algorithm, settings, env))
        learner.pool = _pool(group, settings[RolloutSettings].num_envs)
        return agent(settings, learner, notices, _demonstrations(settings, env), group), settings

    records = (*algorithm.records, *more_records, SignalSettings, DemoSettings, PretrainingSettings)
    return Recipe((*_ON_POLICY, *records), on_policy_fitting.defaults, build)


def _build_bc(
    settings: Settings, env: AnyEnv, is_instance: bool, notices: list[str], group: Group = ALONE
) -> tuple[Agent, Settings]:
    _require_demos("bc", settings)
    idle = dict.fromkeys(("entropy_weight", "value_network"), "bc only copies actions")
    settings.refuse_if_asked(idle | {"workers": "bc collects nothing"})
    settings = on_policy_fitting.fit_network(BC, settings, Spaces.of(env), notices)
    learner = BC(settings, _network(BC, settings, env))
    learner.pool, demonstrations = _pool(group), _demonstrations(settings, env)
    assert demonstrations is not None
    actor = new_actor(settings, learner.network, group)
    return CloningAgent(learner, actor, demonstrations, group), settings


def _network(algorithm: type[PolicyGradient], settings: Settings, env: AnyEnv) -> PolicyValue:
    spaces, frames = Spaces.of(env), settings[ObservationSettings].frame_stack
    return PolicyValue(settings[TrunkSettings], spaces, frames, algorithm.value_width(spaces))


def _replay(
    settings: Settings,
    env: AnyEnv,
    goals: Goals | None,
    group: Group,
    as_stored: Callable[[Steps], Steps],
    **form: Any,
) -> MixedReplay:
    size = max(group.share(settings[ReplaySettings].buffer_size), LONGEST_PIECE + 1)
    width = Spaces.of(env).action_width
    replay = MixedReplay(
        settings.replace(buffer_size=size),
        lambda chosen: Replay(chosen, action_width=width, goals=goals, **form),
    )
    if demonstrations := _demonstrations(settings, env):
        if group.share(settings[OffPolicySettings].batch_size) < 2:
            raise InputError("With demos, batch_size must be at least 2 for each rank.")
        replay.add_demonstrations(
            demonstrations, settings[ImitationSettings].demo_share, goals, as_stored
        )
    return replay


def _demonstrations(settings: Settings, env: AnyEnv) -> Demonstrations | None:
    if isinstance(env, gym.vector.VectorEnv):
        return Demonstrations.of(settings, Spaces.of(env), None, env.single_observation_space)
    return Demonstrations.of(settings, Spaces.of(env), time_limit(env), env.observation_space)


def _require_demos(name: str, settings: Settings) -> None:
    if settings[DemoSettings].demos is None:
        raise InputError(f"{name} needs demos; afterwit record makes them from a policy.")


def _pool(group: Group, envs: int = 1) -> Pool:
    return Pool(group.total, Fraction(group.share(envs), envs)) if group.size > 1 else Pool()


_GAIL = {
    name: on_policy(algorithm, GAILSettings, agent=ImitatingAgent)
    for name, algorithm in (("trpo", TRPO), ("ppo", PPO))
}
# Names that share a recipe differ in their presets.
RECIPES = {
    **dict.fromkeys(["her", "ddpg", "td3"], _off_policy(DDPG, DDPGSettings)),
    "sac": _off_policy(SAC, SACSettings),
    "tqc": _off_policy(TQC, SACSettings, TQCSettings),
    "dqn": Recipe(
        tuple(record for record in _DQN if record is not MovementSettings),
        q_fitting.defaults,
        _build_dqn,
    ),
    **dict.fromkeys(["ppo", "ppo1", "ppo2"], on_policy(PPO)),
    "a2c": on_policy(A2C),
    "trpo": on_policy(TRPO),
    "acktr": on_policy(ACKTR),
    "acer": on_policy(ACER, SegmentSettings),
    "bc": Recipe(
        (RunSettings, DemoSettings, *BC.records, OptimiserSettings, *_SEEING),
        lambda *_: {},
        _build_bc,
    ),
    "gail": _GAIL["trpo"],
}


def recipe(algorithm: str, chosen: Mapping[str, Any] | None = None) -> Recipe:
    """GAIL has the settings of the `chosen` optimiser."""
    if algorithm not in RECIPES:
        raise unknown("algorithm", str(algorithm), RECIPES)
    if algorithm == "gail":
        return _GAIL.get(str((chosen or {}).get("optimiser")), RECIPES[algorithm])
    return RECIPES[algorithm]
