"""An on-policy algorithm joined to its normalisers and, for ACER, to replay."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from afterwit.algorithms.policy_gradient import PolicyGradient
from afterwit.core import cores, files, seeds
from afterwit.core.settings import Settings, setting
from afterwit.core.steps import Array, Steps
from afterwit.maths.moments import Moments
from afterwit.networks.policy import Policy
from afterwit.networks.stochastic import ObservationSettings, StochasticActor, as_inputs
from afterwit.replay.buffer import Buffer, require_memory
from afterwit.replay.segments import Played, Seen, SegmentReplay, Segments, SegmentSettings
from afterwit.training import runtime
from afterwit.training.agent import Explorer, require_finite, unfit_model
from afterwit.training.rollouts import Player, RewardScaler, RewardSettings, to_rollout
from afterwit.training.run_settings import RunSettings

_COPIES = 6  # Of a rollout's observations, while it is collected and learned from.


@dataclasses.dataclass(frozen=True)
class RolloutSettings:
    num_envs: int = setting(8, "Copies of the env that are stepped together.", least=1, most=4096)
    rollout_length: int | None = setting(
        None, "Steps of each env between rounds of learning; auto follows rollout_steps.", least=1
    )
    rollout_steps: int = setting(2048, "Of all envs, unless rollout_length is set.", least=1)


class OnPolicyAgent:
    """An `Agent`."""

    overlap = needs_info = one_episode = False

    def __init__(self, settings: Settings, learner: PolicyGradient, notices: list[str]) -> None:
        own, network = settings[RolloutSettings], learner.network
        assert own.rollout_length is not None, "an automatic length is resolved with the env"
        self.num_envs, self.cycle_length = own.num_envs, own.rollout_length
        self._learner, self._notices, self._seed = learner, notices, settings[RunSettings].seed
        blank = self._blank_segments()
        require_memory("A rollout", _COPIES * sum(part.nbytes for part in blank.seen))

        # Threads cost a small dense network more than they save.
        runtime.start_jax(cores.available() if network.may_convolve else 1)
        weights = network.initial_weights(seeds.generator(self._seed, seeds.Use.WEIGHTS))
        self._state = learner.initial_state(weights)
        width = as_inputs(network.spaces.zeros()).vector.size
        moments = Moments(np.zeros(()), np.zeros(width), np.ones(width))
        self._actor = StochasticActor(network, settings[ObservationSettings], moments, weights)
        self._player = Player(self._actor, self.num_envs)
        self._rewards = RewardScaler(settings[RewardSettings], self.num_envs)
        self._latest: Segments | None = None
        self._steps = 0
        self._has_warned = False

        self._replay: SegmentReplay | None = None
        if (replay := settings.get(SegmentSettings)) and replay.replay_ratio:
            self._replay = SegmentReplay(replay.buffer_size, blank)
        self.replay: Buffer | None = self._replay.buffer if self._replay else None

    def explorer(self, cycle: int) -> Explorer:
        self._player.begin(self._actor, seeds.generator(self._seed, seeds.Use.EXPLORATION, cycle))
        return self._player.act

    def observe(self, steps: Steps) -> None:
        segments = self._player.segments(steps, self.cycle_length)
        count = int(segments.played.is_step.sum())
        # A step from the budget's last few rows would be mostly noise.
        is_stub = self._steps and 2 * len(steps.reward) < self.cycle_length
        self._latest = None if is_stub or not count else segments
        self._steps += count
        if self._latest:
            self._rewards.observe(segments.played)
            if self._replay:
                self._replay.add(segments)

    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        if (fresh := self._latest) is None:
            return {}
        shared = self._learner.shared
        if progress >= 1 and shared.schedule != "constant" and not self._has_warned:
            self._has_warned = True
            self._notices.append(
                f"The schedule has ended, so the learning rate stays at {shared.rate(1):.2g}; "
                "for a new schedule, start a run with this one as init."
            )
        rng = seeds.generator(self._seed, seeds.Use.LEARNING, cycle)
        # The normaliser moves after learning, so the learner sees the inputs that were acted on.
        # The very first policy hardly depends on its inputs, so it need not learn on raw ones.
        is_first = not self._actor.moments.rows
        if is_first:
            self._update_moments(fresh)
        metrics = self._update(fresh, progress, rng)
        if self._replay:
            settings = self._learner.settings[SegmentSettings]
            for _ in range(
                rng.poisson(settings.replay_ratio) * (self._steps >= settings.learning_starts)
            ):
                self._update(self._replay.sample(rng, self.num_envs), progress, rng)
        if not is_first:
            self._update_moments(fresh)
        return metrics

    def policy(self) -> Policy:
        return Policy(self._actor, files.prefixed("rewards", self._rewards.state()))

    def state(self) -> dict[str, Array]:
        return runtime.to_arrays(self._saved())

    def restore(self, state: Mapping[str, Array]) -> None:
        saved = runtime.from_arrays(self._saved(), state)
        self._state, self._steps = saved["learner"], int(saved["steps"])
        self._rewards.restore(saved["rewards"])
        self._change_actor(moments=saved["inputs"], weights=self._state.weights)
        if self._replay:
            self._replay.restore()

    def start_from(self, policy: Policy) -> None:
        saved, own = policy._actor, self._actor
        saved.spaces.require_same(own.spaces)
        self._learner.settings.refuse_if_asked({"initial_deviation": "init has a deviation"})
        try:
            if not isinstance(saved, StochasticActor):
                raise ValueError("it is an off-policy algorithm's")
            if saved.settings != own.settings:
                raise ValueError(f"it has {saved.settings}")
            theirs, ours = (a.network.settings for a in (saved, own))
            if (theirs.activation, theirs.convs) != (ours.activation, ours.convs):
                raise ValueError(f"it has {theirs}")
            weights = runtime.from_arrays(self._state.weights, runtime.to_arrays(saved.weights))
        except (KeyError, ValueError) as error:
            raise unfit_model(error) from None
        self._state = self._learner.initial_state(weights)
        self._rewards.restore(files.group(policy._extras, "rewards"))
        self._change_actor(moments=saved.moments, weights=weights)

    def _update(
        self, segments: Segments, progress: float, rng: np.random.Generator
    ) -> dict[str, float]:
        rollout = to_rollout(segments, self._actor, self._rewards, self._learner.state_value)
        state, report = self._learner.learn(self._state, rollout, progress, rng)
        metrics = {name: float(value) for name, value in report.items()}
        weights = {name: list(map(np.asarray, layer)) for name, layer in state.weights.items()}
        are_finite = all(np.isfinite(part).all() for layer in weights.values() for part in layer)
        require_finite(metrics | {"A weight": 0 if are_finite else np.nan})
        self._state = state
        self._change_actor(weights=weights)
        return metrics

    def _update_moments(self, segments: Segments) -> None:
        if self._actor.settings.normalise_inputs and (width := len(self._actor.moments.mean)):
            newest = segments.seen.vector[segments.played.is_step][:, -width:]
            self._change_actor(moments=self._actor.moments.updated(newest.astype(np.float64)))

    def _change_actor(self, **changes: Any) -> None:
        self._actor = dataclasses.replace(self._actor, **changes)

    def _saved(self) -> dict[str, Any]:
        moments = {"inputs": self._actor.moments, "rewards": self._rewards.state()}
        return {"learner": self._state, "steps": np.array(self._steps), **moments}

    def _blank_segments(self) -> Segments:
        """Of a cycle's shape, taking no memory."""
        network, spaces = self._learner.network, self._learner.network.spaces

        def blank(like: Array) -> Array:
            return np.broadcast_to(like, (self.cycle_length, self.num_envs, *like.shape))

        seen = Seen(*network.blank_inputs(), np.zeros(network.cell_width, "f4"))
        action = np.zeros(spaces.action_width, "i4" if spaces.discrete_actions else "f4")
        outputs = np.zeros(sum(spaces.action_classes) or 2 * spaces.action_width, "f4")
        flag = np.zeros((), bool)
        played = Played(flag, action, outputs, np.zeros((), "f4"), flag, flag, flag)
        return Segments(jax.tree.map(blank, seen), jax.tree.map(blank, played), seen)
