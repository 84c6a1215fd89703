"""DQN joined to replay and exploration."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from scipy.special import log_softmax

from afterwit.algorithms.dqn import DQN
from afterwit.core import files, seeds
from afterwit.core.settings import Settings, setting
from afterwit.core.steps import Array, Batch, Inputs, Observation, Steps
from afterwit.networks.policy import Policy
from afterwit.networks.q_network import GreedyActor
from afterwit.networks.stochastic import Memory, ObservationSettings
from afterwit.ranks.group import Group
from afterwit.replay.mixed import MixedReplay
from afterwit.training import runtime
from afterwit.training.agent import Explorer
from afterwit.training.fine_tuning import taking_over
from afterwit.training.parameter_noise import ParameterNoise, adding_noise
from afterwit.training.replay_agent import ReplayAgent

_FIRST_WEIGHT_NOISE = 0.01


@dataclasses.dataclass(frozen=True)
class EpsilonSettings:
    epsilon_start: float = setting(1.0, "Chance of a random action at first.", least=0, most=1)
    epsilon_end: float = setting(0.02, "And in the end.", least=0, most=1)
    exploration_share: float = setting(
        0.1, "Share of the budget over which it falls, linearly.", above=0, most=1
    )
    parameter_noise: bool = setting(
        False, "Explore by noise on the heads' weights, sized to change as much as epsilon would."
    )
    adaptation: float = setting(1.05, "Factor by which that noise changes each cycle.", above=1)

    def idle(self) -> dict[str, str]:
        return {} if self.parameter_noise else {"adaptation": "parameter_noise is off"}

    def epsilon(self, progress: float) -> float:
        ends = [self.epsilon_start, self.epsilon_end]
        return float(np.interp(progress, [0, self.exploration_share], ends))


class DQNAgent(ReplayAgent):
    def __init__(self, settings: Settings, learner: DQN, replay: MixedReplay, group: Group) -> None:
        network = learner.network
        super().__init__(settings, replay, group, convolves=network.may_convolve)
        self._learner, self._noise = learner, settings[EpsilonSettings]
        envs = group.share(self.num_envs)
        weights = network.initial_weights(seeds.generator(self._seed, seeds.Use.WEIGHTS))
        self._state = learner.initial_state(weights)
        self._actor = GreedyActor.untrained(network, settings[ObservationSettings], weights)
        self._memory = self._actor.fresh_memory(envs)
        self._epsilon = self._noise.epsilon(0)
        self._weight_noise = None
        if self._noise.parameter_noise:
            self._weight_noise = ParameterNoise(_FIRST_WEIGHT_NOISE, self._noise.adaptation, envs)
            self._parts["weight_noise"] = self._weight_noise

    def observe(self, steps: Steps) -> None:
        super().observe(steps)
        seen = self._actor.features(steps.observation).vector
        self._actor = self._actor.having_seen(seen[~steps.broken], self._learner.pool)

    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        used, self._epsilon = self._epsilon, self._noise.epsilon(progress)
        metrics = super().learn(cycle, progress)
        self._actor = dataclasses.replace(self._actor, weights=self._state.online)
        return {**metrics, "epsilon": used}

    def policy(self) -> Policy:
        return Policy(self._actor, {})

    def state(self) -> dict[str, Array]:
        return super().state() | files.prefixed("acting", runtime.to_arrays(self._acting()))

    def restore(self, state: Mapping[str, Array]) -> None:
        super().restore(state)
        moments, self._memory, epsilon = runtime.from_arrays(
            self._acting(), files.group(state, "acting")
        )
        self._epsilon = float(epsilon)
        self._actor = dataclasses.replace(self._actor, moments=moments, weights=self._state.online)

    def start_from(self, policy: Policy) -> None:
        self._actor, self._fine_tuning = taking_over(self._actor, policy), True
        self._state = self._learner.initial_state(self._actor.weights)

    def _explorer(self, rng: np.random.Generator, is_warming_up: bool) -> Explorer:
        actor, count, noisy = self._actor, self._actor.spaces.action_classes[0], None
        epsilon = 1.0 if is_warming_up else self._epsilon
        if self._weight_noise and not is_warming_up:
            noisy = self._weight_noise.for_each_env(lambda noise: _perturbed(actor, noise), rng)

        def act(observation: Observation, fresh: Array) -> Array:
            inputs = actor.stack(observation, self._memory._replace(fresh=fresh))
            self._memory = Memory(fresh, *inputs, self._memory.cells)
            if noisy:
                each = (
                    _q(one, Inputs(inputs.vector[[env]], inputs.pixels[[env]]))
                    for env, one in enumerate(noisy(fresh))
                )
                return np.array([q.argmax(-1) for q in each])
            draws = rng.random((len(fresh), 1))
            is_random = draws < epsilon
            best = 0 if is_random.all() else _q(actor, inputs).argmax(-1, keepdims=True)
            return np.where(is_random, rng.integers(count, size=draws.shape), best)

        return act

    def _prepared(self, batches: Batch) -> Batch:
        actor, frames = self._actor, self._actor.settings.frame_stack

        def inputs(seen: Observation) -> Any:
            leading = seen.state.shape[:-1]
            apart = Observation(*(p.reshape(*leading, frames, p.shape[-1] // frames) for p in seen))
            vector = actor.features(apart).vector
            vector = vector.reshape(*leading, frames * vector.shape[-1])
            return actor.normalise(Inputs(vector, seen.pixels))

        both = {
            name: inputs(getattr(batches, name)) for name in ("observation", "next_observation")
        }
        return batches._replace(**both)

    def _learn(self, state: Any, batches: Batch, *scalars: Any) -> tuple[Any, Any]:
        return self._learner.learn(state, batches, *scalars)

    def _after_learning(self, rng: np.random.Generator, batch: Batch) -> dict[str, float]:
        """Steers the noise's KL divergence to that of an epsilon-greedy from a greedy policy."""
        if (noise := self._weight_noise) is None:
            return {}
        actor = dataclasses.replace(self._actor, weights=self._state.online)
        plain, moved = (
            log_softmax(_outputs(one, batch.observation), axis=-1)
            for one in (actor, _perturbed(actor, adding_noise(rng, noise.scale)))
        )
        distance = self._pooled((np.exp(plain) * (plain - moved)).sum(-1).mean())
        noise.adapt(distance, -math.log(1 - self._epsilon + self._epsilon / plain.shape[-1]))
        return {"noise_distance": distance, "noise_scale": noise.scale}

    def _acting(self) -> tuple[Any, ...]:
        return self._actor.moments, self._memory, np.array(self._epsilon)


def _q(actor: GreedyActor, inputs: Inputs) -> Array:
    return _outputs(actor, actor.normalise(inputs))


def _outputs(actor: GreedyActor, inputs: Any) -> Array:
    rows = len(inputs.vector)
    blank = np.zeros(rows, bool), np.zeros((rows, 0), "f4")
    q: Array = actor.network.step(actor.placed_weights, inputs, *blank, values=False).policy
    return q


def _perturbed(actor: GreedyActor, noise: Callable[[Array], Array]) -> GreedyActor:
    heads = sorted(n for n in actor.weights if n.startswith("head") and "_norm" not in n)
    noisy = {name: list(map(noise, jax.device_get(actor.weights[name]))) for name in heads}
    return dataclasses.replace(actor, weights=actor.weights | noisy)
