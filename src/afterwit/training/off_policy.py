"""DDPG joined to replay and exploration."""

import dataclasses
import math
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from afterwit.algorithms.ddpg import DDPG, DDPGSettings, Metrics, State
from afterwit.core import cores, files, seeds
from afterwit.core.errors import Error, InputError
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Array, Batch, Observation, Steps, ValueScale
from afterwit.envs.goals import Goals
from afterwit.networks.inputs import Encoder, InputSettings
from afterwit.networks.mlp import MLP
from afterwit.networks.policy import Policy, unit_action
from afterwit.replay.buffer import Buffer
from afterwit.replay.movement import MovementSettings
from afterwit.replay.sampler import Replay, ReplaySettings
from afterwit.training import runtime
from afterwit.training.agent import Explorer
from afterwit.training.exploration import Exploration, ExplorationSettings
from afterwit.training.run_settings import RunSettings

_UPDATES_PER_CALL = (
    20  # Enough to hide Python's overhead, few enough for the batches to stay cached.
)


@dataclasses.dataclass(frozen=True)
class OffPolicySettings:
    num_envs: int = setting(8, "Copies of the env that are stepped together.", least=1, most=4096)
    cycle_length: int | None = setting(
        50, "Steps of each env between rounds of learning; auto is the env's time limit.", least=1
    )
    learning_starts: int = setting(2000, "Steps of noise alone before learning starts.", least=0)
    batch_size: int = setting(256, "Replayed rows in an update.", least=1, most=100_000)
    updates_per_step: float = setting(0.4, "Updates for each step collected.", above=0)
    updates_per_cycle: int | None = setting(
        None, "A fixed number of updates in each cycle, in place of updates_per_step.", least=1
    )
    overlap: bool = setting(
        True, "Learn while the next cycle is collected, which then acts with a policy a cycle old."
    )

    def idle(self) -> dict[str, str]:
        return {"updates_per_step": "updates_per_cycle is set"} if self.updates_per_cycle else {}


class OffPolicyAgent:
    """An `Agent`."""

    def __init__(self, settings: Settings, spaces: Spaces, goals: Goals | None) -> None:
        self._settings = own = settings[OffPolicySettings]
        assert own.cycle_length is not None, "an automatic length is resolved with the env"
        self.num_envs, self.cycle_length, self.overlap = own.num_envs, own.cycle_length, own.overlap
        self._seed = settings[RunSettings].seed
        self._replay = Replay(settings[ReplaySettings], settings[MovementSettings], spaces, goals)
        self.replay: Buffer | None = self._replay.buffer
        self._exploration = Exploration(
            settings[ExplorationSettings], own.num_envs, spaces.action_width
        )
        self._steps = 0
        self._updates_due = 0.0
        self._fine_tuning = False

        known = goals is not None and goals.tolerance is not None
        precision = tuple((1 / goals.tolerance).tolist()) if known else ()  # type: ignore[union-attr,operator]
        encoder = Encoder(settings[InputSettings], spaces.state_width, precision)
        self._ddpg = DDPG(settings[DDPGSettings], spaces, encoder)
        runtime.start_jax(cores.for_learning() if own.overlap else cores.available())
        self._state = self._ddpg.initial_state(seeds.generator(self._seed, seeds.Use.WEIGHTS))
        self._compiled: Future[Any] | None = None

    def explorer(self, cycle: int) -> Explorer:
        if self._compiled is None:  # Compile while the first steps are collected.
            background = ThreadPoolExecutor(1, "afterwit-compile")
            self._compiled = background.submit(self._compile)
            background.shutdown(wait=False)
        rng = seeds.generator(self._seed, seeds.Use.EXPLORATION, cycle)
        if self._settings.learning_starts and not (self._fine_tuning or self._state.updates):
            return lambda _, fresh: self._exploration.wander(rng, fresh)
        policy = self._policy_of(self._state.online.actor)
        return lambda seen, fresh: self._exploration.perturb(rng, unit_action(policy, seen), fresh)

    def observe(self, steps: Steps) -> None:
        self._replay.add(steps)
        self._steps += steps.reward.size
        if self._steps >= self._settings.learning_starts:
            per_step = self._settings.updates_per_step * steps.reward.size
            self._updates_due += self._settings.updates_per_cycle or per_step

    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        updates = int(self._updates_due)
        if not updates or not len(self._replay):
            return {}
        assert self._compiled is not None, "a cycle starts with explorer()"
        learn = self._compiled.result()
        rng = seeds.generator(self._seed, seeds.Use.REPLAY, cycle)
        state, totals = self._state, np.zeros(len(Metrics._fields))
        for done in range(0, updates, _UPDATES_PER_CALL):
            batches = self._replay.sample(rng, _UPDATES_PER_CALL, self._settings.batch_size)
            count = min(_UPDATES_PER_CALL, updates - done)
            state, sums = learn(
                state, batches, *_scalars(count, self._replay.value_scale(), progress)
            )
            totals += jax.device_get(sums)  # Waiting here keeps learning on its own cores.
        metrics = dict(zip(Metrics._fields, (totals / updates).tolist(), strict=True))
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise Error(f"{name} became {value}; try a lower learning_rate or smaller rewards.")
        self._state = state
        self._updates_due -= updates
        return metrics

    def policy(self) -> Policy:
        averaged = self._ddpg.settings.test_network == "averaged"
        return self._policy_of(self._state.averaged_actor if averaged else self._state.online.actor)

    def state(self) -> dict[str, Array]:
        return {
            **files.prefixed("learner", runtime.to_arrays(self._state)),
            **files.prefixed("replay", self._replay.state()),
            "counters": np.array([self._steps, self._updates_due, self._fine_tuning], np.float64),
        }

    def restore(self, state: Mapping[str, Array]) -> None:
        self._state = runtime.from_arrays(self._state, files.group(state, "learner"))
        self._replay.restore(files.group(state, "replay"))
        steps, self._updates_due, fine_tuning = state["counters"].tolist()
        self._steps, self._fine_tuning = int(steps), bool(fine_tuning)

    def start_from(self, policy: Policy) -> None:
        policy._spaces.require_same(self._ddpg.spaces)
        fresh = self.policy()
        try:
            if policy._encoder.settings != fresh._encoder.settings:
                raise ValueError(f"it has {policy._encoder.settings}")
            if policy._actor.activation != fresh._actor.activation:
                raise ValueError(f"its activation is {policy._actor.activation}")
            for name in ("critic_norm", "logistic_critic"):  # They give the weights their meaning.
                if policy.info.get(name) != getattr(self._ddpg.settings, name):
                    raise ValueError(f"its {name} is {policy.info.get(name)}")
            actor = runtime.from_arrays(fresh._actor, runtime.to_arrays(policy._actor))
            extras = runtime.from_arrays(self._extras(), policy._extras)
        except (KeyError, ValueError) as error:
            raise InputError(
                f"The model given as init does not fit this run's networks ({error}); "
                "use the settings that it was trained with."
            ) from None
        networks = self._state.online._replace(actor=actor, critic=extras["critic"])
        self._state = self._state._replace(
            online=networks,
            target=networks,
            averaged_actor=actor,
            input_moments=policy._moments,
            change_moments=extras["change_moments"],
        )
        self._fine_tuning = True

    def _extras(self) -> dict[str, Any]:
        return {"critic": self._state.online.critic, "change_moments": self._state.change_moments}

    def _policy_of(self, actor: MLP) -> Policy:
        moments, actor = jax.device_get((self._state.input_moments, actor))
        extras = runtime.to_arrays(self._extras())
        return Policy(self._ddpg.spaces, self._ddpg.encoder, moments, actor, extras)

    def _compile(self) -> Any:
        """Ahead of time, so that a changed shape is an error and never a silent recompile."""
        spaces, shape = self._ddpg.spaces, (_UPDATES_PER_CALL, self._settings.batch_size)
        seen: Observation = spaces.zeros(*shape)
        action, number = np.zeros((*shape, spaces.action_width), "f4"), np.zeros(shape, "f4")
        batches = Batch(seen, action, number, number, seen, seen.state)
        state: State = self._state
        lowered = jax.jit(self._ddpg.learn).lower(
            state, batches, *_scalars(0, ValueScale(0, 0, 0), 0)
        )
        return lowered.compile(runtime.compiler_options())


def _scalars(count: int, scale: ValueScale, progress: float) -> tuple[Any, ...]:
    return np.int32(count), ValueScale._make(np.array(scale, "f4")), np.float32(progress)
