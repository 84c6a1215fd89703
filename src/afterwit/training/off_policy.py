"""An actor-critic joined to replay and exploration."""

import dataclasses
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from afterwit.algorithms.actor_critic import ActorCritic
from afterwit.core import cores, files, seeds
from afterwit.core.settings import Settings, setting
from afterwit.core.steps import Array, Batch, Steps, ValueScale
from afterwit.envs.goals import Goals
from afterwit.networks.build import Network
from afterwit.networks.policy import Policy
from afterwit.networks.squashed import SquashedActor
from afterwit.replay.buffer import Buffer
from afterwit.replay.priorities import PrioritySettings
from afterwit.replay.sampler import Replay
from afterwit.training import runtime
from afterwit.training.agent import Explorer, require_finite, unfit_model
from afterwit.training.exploration import Exploration, ExplorationSettings
from afterwit.training.run_settings import RunSettings

# Enough to hide Python's overhead, few enough for the batches to stay cached.
_UPDATES_PER_CALL = 20
_GIVE_WEIGHTS_THEIR_MEANING = ("activation", "critic_norm", "logistic_critic")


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

    def __init__(
        self, settings: Settings, learner: ActorCritic, goals: Goals | None, *, one_episode: bool
    ) -> None:
        self.one_episode = one_episode
        self._all_settings, self._learner = settings, learner
        self._settings = own = settings[OffPolicySettings]
        assert own.cycle_length is not None, "an automatic length is resolved with the env"
        self.num_envs, self.cycle_length, self.overlap = own.num_envs, own.cycle_length, own.overlap
        self._seed, spaces = settings[RunSettings].seed, learner.spaces
        self._stored = learner.encoder.shrink(spaces.zeros())
        self._replay = Replay(settings, self._stored, spaces.action_width, goals)
        self.replay: Buffer | None = self._replay.buffer
        self.needs_info = self._replay.needs_info
        self._exploration = Exploration(
            settings[ExplorationSettings], own.num_envs, spaces.action_width
        )
        self._steps = 0
        self._updates_due = 0.0
        self._fine_tuning = False

        runtime.start_jax(cores.for_learning() if own.overlap else cores.available())
        self._state = learner.initial_state(seeds.generator(self._seed, seeds.Use.WEIGHTS))
        self._compiled: Future[Any] | None = None

    def explorer(self, cycle: int) -> Explorer:
        if self._compiled is None:  # Compile while the first steps are collected.
            background = ThreadPoolExecutor(1, "afterwit-compile")
            self._compiled = background.submit(self._compile)
            background.shutdown(wait=False)
        rng = seeds.generator(self._seed, seeds.Use.EXPLORATION, cycle)
        if self._settings.learning_starts and not (self._fine_tuning or self._state.updates):
            return lambda _, fresh: self._exploration.wander(rng, fresh)
        actor = self._actor_of(self._state.online.actor)
        return lambda seen, fresh: self._exploration.act(rng, actor.outputs(seen), fresh)

    def observe(self, steps: Steps) -> None:
        shrink = self._learner.encoder.shrink
        seen, then = shrink(steps.observation), shrink(steps.next_observation)
        self._replay.add(steps._replace(observation=seen, next_observation=then))
        self._steps += steps.reward.size
        if self._steps >= self._settings.learning_starts:
            per_step = self._settings.updates_per_step * steps.reward.size
            self._updates_due += self._settings.updates_per_cycle or per_step

    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        updates = int(self._updates_due)
        if not updates or not len(self._replay):
            return {}
        assert self._compiled is not None, "a cycle starts with explorer()"
        learn, batch_size = self._compiled.result(), self._settings.batch_size
        rng = seeds.generator(self._seed, seeds.Use.REPLAY, cycle)
        state, means = self._state, dict[str, float]()
        for done in range(0, updates, _UPDATES_PER_CALL):
            batches, rows = self._replay.sample(rng, _UPDATES_PER_CALL, batch_size, progress)
            count = min(_UPDATES_PER_CALL, updates - done)
            scalars = self._scalars(count, self._replay.value_scale(), progress)
            state, report = learn(state, batches, *scalars)
            metrics, errors = jax.device_get(report)  # Waiting keeps learning on its own cores.
            for name, values in metrics.items():
                means[name] = means.get(name, 0) + float(values.sum()) / updates
            require_finite(means)
            if errors is not None:
                self._replay.reprioritise(rows[:count], errors[:count])
        self._state = state
        self._updates_due -= updates
        return means

    def policy(self) -> Policy:
        averaged = self._learner.shared.test_network == "averaged"
        network = self._state.averaged_actor if averaged else self._state.online.actor
        return Policy(self._actor_of(network), runtime.to_arrays(self._extras()))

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
        saved, values = policy._actor, self._all_settings.values()
        saved.spaces.require_same(self._learner.spaces)
        try:
            if not isinstance(saved, SquashedActor):
                raise ValueError("it is an on-policy algorithm's")
            if saved.encoder.settings != self._learner.encoder.settings:
                raise ValueError(f"it has {saved.encoder.settings}")
            for name in _GIVE_WEIGHTS_THEIR_MEANING:
                if policy.info.get(name) != values.get(name):
                    raise ValueError(f"its {name} is {policy.info.get(name)}")
            actor = runtime.from_arrays(self._state.online.actor, runtime.to_arrays(saved.network))
            extras = runtime.from_arrays(self._extras(), policy._extras)
        except (KeyError, ValueError) as error:
            raise unfit_model(error) from None
        change_moments = extras.pop("change_moments")
        weights = self._state.online._replace(actor=actor, **extras)
        self._state = self._state._replace(
            online=weights,
            target=weights,
            averaged_actor=actor,
            input_moments=saved.moments,
            change_moments=change_moments,
        )
        self._fine_tuning = True

    def _extras(self) -> dict[str, Any]:
        _, critics, log_temperature = self._state.online
        moments = self._state.change_moments
        return {"critics": critics, "log_temperature": log_temperature, "change_moments": moments}

    def _actor_of(self, network: Network) -> SquashedActor:
        moments, network = jax.device_get((self._state.input_moments, network))
        return SquashedActor(self._learner.spaces, self._learner.encoder, moments, network)

    def _compile(self) -> Any:
        """Ahead of time, so that a changed shape is an error and never a silent recompile."""
        shape = (_UPDATES_PER_CALL, self._settings.batch_size)
        seen = jax.tree.map(lambda one: np.zeros((*shape, one.size), one.dtype), self._stored)
        action = np.zeros((*shape, self._learner.spaces.action_width), "f4")
        number = np.zeros(shape, "f4")
        weight = number if self._all_settings[PrioritySettings].prioritised_replay else None
        batches = Batch(seen, action, number, number, seen, seen.state, weight)
        scalars = self._scalars(0, ValueScale(0, 0, 0), 0)
        lowered = jax.jit(lambda *arguments: self._learner.learn(*arguments)).lower(
            self._state, batches, *scalars
        )
        return lowered.compile(runtime.compiler_options())

    def _scalars(self, count: int, scale: ValueScale, progress: float) -> tuple[Any, ...]:
        seed = np.int32(seeds.env_seed(self._seed, seeds.Use.LEARNING))
        return np.int32(count), ValueScale._make(np.array(scale, "f4")), np.float32(progress), seed
