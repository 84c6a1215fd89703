"""An actor-critic joined to replay and exploration."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from afterwit.algorithms.actor_critic import ActorCritic
from afterwit.algorithms.ddpg import DDPG
from afterwit.core import seeds
from afterwit.core.settings import Settings
from afterwit.core.steps import Batch, Steps, ValueScale
from afterwit.maths.pooling import Pool
from afterwit.networks.build import Network
from afterwit.networks.policy import Policy
from afterwit.networks.squashed import SquashedActor
from afterwit.ranks.group import Group
from afterwit.replay.mixed import MixedReplay
from afterwit.training import runtime
from afterwit.training.agent import Explorer
from afterwit.training.diagnostics import CriticisedActor, Reference, of_exploring
from afterwit.training.exploration import Exploration, ExplorationSettings
from afterwit.training.fine_tuning import unfit_model
from afterwit.training.parameter_noise import ParameterNoise, adding_noise, one_by_one
from afterwit.training.replay_agent import ReplayAgent

_GIVE_WEIGHTS_THEIR_MEANING = (
    "activation",
    "critic_norm",
    "logistic_critic",
    "layer_norm",
    "normalise_returns",
)


class OffPolicyAgent(ReplayAgent):
    def __init__(
        self, settings: Settings, learner: ActorCritic, replay: MixedReplay, group: Group
    ) -> None:
        super().__init__(settings, replay, group)
        self._learner, noise = learner, settings[ExplorationSettings]
        envs = group.share(self.num_envs)
        self._state = learner.initial_state(seeds.generator(self._seed, seeds.Use.WEIGHTS))
        self._exploration = Exploration(noise, envs, learner.spaces.action_width)
        self._parts["exploration"] = self._exploration
        self._weight_noise = None
        if noise.parameter_noise:
            self._weight_noise = ParameterNoise(noise.parameter_noise, noise.adaptation, envs)
            self._parts["weight_noise"] = self._weight_noise
        self._reference = None
        if isinstance(learner, DDPG) and learner.settings.diagnostics:
            self._reference = self._parts["reference"] = Reference()

    def observe(self, steps: Steps) -> None:
        super().observe(self._learner.encoder.shrink_steps(steps))

    def diagnose(self, steps: Steps) -> Mapping[str, float]:
        if not self._reference:
            return {}
        whole, actor = steps.at(~steps.broken), self._criticised(self._state.online.actor)
        own = of_exploring(actor, whole.observation, whole.action) if len(whole.action) else {}
        return self._each_pooled(own)

    def policy(self) -> Policy:
        averaged = self._learner.shared.test_network == "averaged"
        network = self._state.averaged_actor if averaged else self._state.online.actor
        actor = self._criticised(network) if self._reference else self._actor_of(network)
        return Policy(actor, runtime.to_arrays(self._extras()))

    def start_from(self, policy: Policy) -> None:
        saved, values = policy._actor, self._all_settings.values()
        saved.spaces.require_same(self._learner.spaces)
        try:
            if not isinstance(saved, SquashedActor):
                raise ValueError("it is an on-policy algorithm's")
            if saved.encoder.settings != self._learner.encoder.settings:
                raise ValueError(f"it has {saved.encoder.settings}")
            for name in _GIVE_WEIGHTS_THEIR_MEANING:
                if (policy.info.get(name) or None) != (values.get(name) or None):
                    raise ValueError(f"its {name} is {policy.info.get(name)}")
            actor = runtime.from_arrays(self._state.online.actor, runtime.to_arrays(saved.network))
            extras = runtime.from_arrays(self._extras(), policy._extras)
        except (KeyError, ValueError) as error:
            raise unfit_model(error, policy) from None
        moments = {name: extras.pop(name) for name in ("change_moments", "return_moments")}
        weights = self._state.online._replace(actor=actor, **extras)
        self._state = self._state._replace(
            online=weights,
            target=weights,
            averaged_actor=actor,
            input_moments=saved.moments,
            **moments,
        )
        self._fine_tuning = True

    def _explorer(self, rng: np.random.Generator, is_warming_up: bool) -> Explorer:
        explore, actor = self._exploration, self._actor_of(self._state.online.actor)
        if is_warming_up:
            return lambda _, fresh: explore.wander(rng, fresh)
        if self._weight_noise is None:
            return lambda seen, fresh: explore.act(rng, actor.outputs(seen), fresh)
        noisy = self._weight_noise.for_each_env(lambda noise: _perturbed(actor, noise), rng)
        return lambda seen, fresh: explore.act(
            rng, one_by_one(noisy(fresh), seen, SquashedActor.outputs), fresh
        )

    def _learn(self, state: Any, batches: Batch, *scalars: Any) -> tuple[Any, Any]:
        return self._learner.learn(state, batches, *scalars)

    def _scalars(self, count: int, scale: ValueScale, progress: float) -> tuple[Any, ...]:
        seed = np.int32(seeds.env_seed(self._seed, seeds.Use.LEARNING) ^ self._group.rank)
        return *super()._scalars(count, scale, progress), seed

    def _after_learning(self, rng: np.random.Generator, batch: Batch) -> dict[str, float]:
        network, metrics, noisy = self._state.online.actor, {}, None
        if noise := self._weight_noise:
            actor = self._actor_of(network)
            inputs = actor.encoder(batch.observation, actor.moments)
            noisy = _perturbed(actor, adding_noise(rng, noise.scale))
            width = actor.spaces.action_width
            plain, moved = (np.tanh(one.network(inputs)[:, :width]) for one in (actor, noisy))
            distance = self._pooled(np.mean((plain - moved) ** 2)) ** 0.5
            noise.adapt(distance, self._all_settings[ExplorationSettings].parameter_noise)
            metrics = {"noise_distance": distance, "noise_scale": noise.scale}
        if self._reference:
            metrics |= self._each_pooled(
                self._reference.measure(batch, self._criticised(network), noisy)
            )
        return metrics

    def _each_pooled(self, metrics: dict[str, float]) -> dict[str, float]:
        """Means over the ranks that have measured anything."""
        each = [theirs for theirs in self._group.gather(metrics) if theirs] or [{}]
        return {name: float(np.mean([theirs[name] for theirs in each])) for name in each[0]}

    def _criticised(self, network: Network) -> CriticisedActor:
        assert isinstance(self._learner, DDPG)
        state = jax.device_get(self._state)
        scale = self._learner.scale_in_use(self._replay.value_scale())
        alone = dataclasses.replace(self._learner, pool=Pool())  # A policy may leave its rank.
        to_q = functools.partial(alone.q, state=state, scale=scale)
        return CriticisedActor(
            **vars(self._actor_of(network)), critic=state.online.critics[0], to_q=to_q
        )

    def _extras(self) -> dict[str, Any]:
        _, critics, log_temperature = self._state.online
        moments = {n: getattr(self._state, n) for n in ("change_moments", "return_moments")}
        return {"critics": critics, "log_temperature": log_temperature, **moments}

    def _actor_of(self, network: Network) -> SquashedActor:
        moments, network = jax.device_get((self._state.input_moments, network))
        return SquashedActor(self._learner.spaces, self._learner.encoder, moments, network)


def _perturbed(actor: SquashedActor, noise: Any) -> SquashedActor:
    return dataclasses.replace(actor, network=jax.tree.map(noise, actor.network))
