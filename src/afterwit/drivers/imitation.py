"""GAIL: an on-policy driver whose rewards come from a discriminator."""

from collections.abc import Mapping

import numpy as np

from afterwit.algorithms import gail
from afterwit.algorithms.gail import Discriminator, GAILSettings
from afterwit.algorithms.learner import Learner
from afterwit.core import seeds
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Steps
from afterwit.data.demonstrations import Demonstrations
from afterwit.drivers.collection import Explorer, SignalSettings
from afterwit.drivers.driver import require_finite
from afterwit.drivers.on_policy import OnPolicyDriver
from afterwit.drivers.rollouts import RewardSettings
from afterwit.ranks.group import Group

_INPUT_CLIP = 10.0
_LEAST_DEVIATION = 0.01
_RECENT = 0.2  # Weight of the latest rollout in the policy's rate of terminations.


@saved_as(_discriminator_state="discriminator", _terminations="terminations")
class GAILDriver(OnPolicyDriver):
    def __init__(
        self,
        learner: Learner,
        seed: int,
        group: Group,
        notices: list[str],
        demonstrations: Demonstrations,
    ) -> None:
        super().__init__(learner, seed, group, notices)
        settings, self._cycle = learner.settings, 0
        self._own, self._gamma = settings[GAILSettings], settings[RewardSettings].gamma
        episodes = map(settings[SignalSettings].applied_to, demonstrations.episodes)
        self._expert = Steps.join(list(episodes), np.concatenate)
        seen = self.test_actor().features(self._expert.observation).vector
        self._centre, self._spread = seen.mean(0), seen.std(0).clip(_LEAST_DEVIATION)
        self._spread[learner.network.preprocessor.mask_place] = np.inf  # Demos may lack masks.
        self._discriminator = Discriminator(self._own, learner.allreduce)
        self._discriminator_state = self._discriminator.init(
            seeds.generator(self.seed, seeds.Use.DISCRIMINATOR),
            self._rows(self._expert.at([0])).size,
        )
        self._terminations = np.array(np.nan)  # For each of the policy's recent steps.
        self._metrics: dict[str, float] = {}

    def explorer(self, cycle: int) -> Explorer:
        self._cycle = cycle
        return super().explorer(cycle)

    def observe(self, steps: Steps) -> None:
        """The env's reward goes no further than this."""
        own, reward, self._metrics = steps.at(~steps.broken), np.zeros(steps.reward.shape), {}
        counts = self.group.gather((len(own.reward), int(own.terminated.sum())))
        if all(size for size, _ in counts):
            rows, (size, ended) = self._rows(own), np.sum(counts, axis=0)
            if self._cycle % self._own.discriminator_interval == 0:
                self._train_discriminator(rows)
            terminal_reward, shift = self._absorption(ended / size)
            paid = self._discriminator.reward(self._discriminator_state.weights, rows, shift)
            reward[~steps.broken] = paid + terminal_reward * own.terminated
            self._metrics["learned_reward"] = sum(self.group.gather(reward.sum())) / size
        super().observe(steps._replace(reward=reward))

    def learn(self, cycle: int, progress: float) -> Mapping[str, float]:
        return {**super().learn(cycle, progress), **self._metrics}

    def _train_discriminator(self, rows: Array) -> None:
        rng = seeds.of_rank(self.group.rank, self.seed, seeds.Use.DISCRIMINATOR, self._cycle)
        size = max(1, self.group.share(self._own.discriminator_batch))
        shape = (self._own.discriminator_updates, size)
        shown = self._rows(self._expert.at(rng.integers(len(self._expert.reward), size=shape)))
        own, mix = rows[rng.integers(len(rows), size=shape)], rng.random((*shape, 1), "f")
        state, reports = self._discriminator.learn(self._discriminator_state, own, shown, mix)
        self._metrics = {name: float(np.asarray(v).mean()) for name, v in reports.items()}
        require_finite(self._metrics)
        weights = {name: list(map(np.asarray, layer)) for name, layer in state.weights.items()}
        self._discriminator_state = state._replace(weights=weights)

    def _absorption(self, latest: float) -> tuple[float, float]:
        if not self._own.absorbing_state:
            return 0.0, 0.0
        before = np.nan_to_num(self._terminations, nan=latest)
        self._terminations = np.array(before + _RECENT * (latest - before))
        return gail.absorption(
            self._expert.terminated.mean(), float(self._terminations), self._gamma
        )

    def _rows(self, steps: Steps) -> Array:
        """Actions are those that the env got, or their noise alone would give the policy away."""
        spaces = self.test_actor().spaces
        (vector, pixels) = self.test_actor().features(steps.observation)
        actions = [spaces.from_env_action(spaces.to_env_action(steps.action))]
        if spaces.discrete_actions:
            choices = enumerate(spaces.action_classes)
            actions = [actions[0][..., [i]] == np.arange(count) for i, count in choices]
        seen = ((vector - self._centre) / self._spread).clip(-_INPUT_CLIP, _INPUT_CLIP)
        return np.concatenate([seen, pixels / np.float32(255), *actions], axis=-1, dtype=np.float32)
