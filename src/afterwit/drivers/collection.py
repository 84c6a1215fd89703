"""Playing training episodes."""

import dataclasses
from collections.abc import Callable

import numpy as np

from afterwit.additions.sensor_noise import SensorNoise
from afterwit.core import infos, interrupts, seeds
from afterwit.core.errors import Error, InputError
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Episode, Observation, Steps
from afterwit.drivers.history import LONGEST, History
from afterwit.drivers.pending import PendingSteps
from afterwit.envs.fail_fast import FailFast
from afterwit.envs.vectors.observation_moments import TrainingMoments
from afterwit.envs.vectors.users_vector import UsersVector
from afterwit.envs.vectors.vector import Vector
from afterwit.networks.actor import Actor
from afterwit.ranks.group import ALONE, Group

MOST_BLOW_UPS_IN_A_ROW = 100
LONGEST_ENDLESS_TEST = 10_000  # Steps of an episode, once the env has shown that it ends none.
# From observations, and which of them start an episode, to flat actions.
Explorer = Callable[[Observation, Array], Array]


@dataclasses.dataclass(frozen=True)
class SignalSettings:
    """Rewards

    How the learner's steps differ from the env's. Logs and scores see neither.
    """

    clip_rewards: bool = setting(False, "Give the learner only the sign of each reward.")
    end_on_life_loss: bool = setting(
        False, "For the learner, end an episode wherever info['lives'] falls."
    )

    def applied_to(self, episode: Steps) -> Steps:
        """A demonstrated episode, as the learner would have got it."""
        if self.end_on_life_loss:
            lives = np.array([info.get("lives", 0) for info in episode.info])
            lost = _lost(np.r_[0, lives[:-1]], lives)
            episode = episode._replace(terminated=episode.terminated | lost)
        return self.rewarded(episode)

    def rewarded(self, steps: Steps) -> Steps:
        return steps._replace(reward=np.sign(steps.reward)) if self.clip_rewards else steps


class RobotTest:
    """A test that a robot plays as it does training episodes, so that it is learned from."""

    def __init__(self, actor: Actor) -> None:
        self._actor, self._memory = actor, actor.blank_memory(1)
        self.episodes: list[Episode] = []
        self.asked = self.played = 0  # Episodes so far. In real time, each has its own thread.

    def explore(self, observation: Observation, episode_start: Array) -> Array:
        memory = self._memory._replace(episode_start=episode_start)
        action, self._memory = self._actor.choose(observation, memory, None)
        return action


def _lost(before: Array, lives: Array) -> Array:
    """With no life left, some games go on for a few frames before they end."""
    return np.asarray((lives > 0) & (lives < before))


def require_some_whole_episodes(blow_ups_in_a_row: int) -> None:
    if blow_ups_in_a_row >= MOST_BLOW_UPS_IN_A_ROW:
        raise Error(
            "The simulation blew up (NaN, a number beyond 1e10 or a MuJoCo error) in "
            f"{blow_ups_in_a_row} episodes in a row; check the env."
        )


@saved_as(
    _counts="counts",
    _ended="ended",
    _rewards="rewards",
    _lives="lives",
    _lengths="lengths",
    _succeeded="succeeded",
    _assisted="assisted",
    _lost="lost",
    _broken="broken",
    _observation="observation",
    _history="history",
    moments="normalize_observation",
    pending="journal",
)
class Collector:
    """Steps the envs, and starts a new episode wherever one ends or blows up."""

    def __init__(
        self, vector: Vector, seed: int, signals: SignalSettings | None = None, group: Group = ALONE
    ) -> None:
        self.vector, self._seed, self._group = vector, seed, group
        self._signals = signals or SignalSettings()
        self.started = 0  # Episodes begun so far; each is seeded by its number.
        self.dropped = 0
        self.pays_own = False  # The learner gets the env's own rewards, whatever wrappers pay.
        self.stores_limited = True  # An on-policy learner needs its own samples instead.
        self.noise: SensorNoise | None = None
        self.test: RobotTest | None = None  # That the episode under way is of.
        self.pending = PendingSteps()  # Saved; `collect` goes on from it if it is handed in.
        self._blow_ups_in_a_row = 0
        self._is_under_way = False
        self._history = History(vector.size)
        self.moments = TrainingMoments(vector, group.gather)
        self.fail_fast = FailFast(vector.spaces.goal_shape is not None, vector.time_limit)
        self._observation = vector.spaces.zeros(vector.size, dtype=np.float64)
        self._ended = np.ones(vector.size, dtype=bool)
        self._rewards, self._lives = np.zeros((2, vector.size))
        self._lengths = np.zeros(vector.size, dtype=int)
        self._succeeded, self._lost, self._broken = np.zeros((3, vector.size), bool)
        self._assisted = np.zeros(vector.size, dtype=int)

    @property
    def is_between_episodes(self) -> bool:
        return bool(self._ended.all())

    def is_endless(self) -> Array:
        return (self._lengths >= LONGEST_ENDLESS_TEST) & (self.vector.time_limit is None)

    def collect(
        self,
        explore: Explorer,
        length: int,
        *,
        one_episode: bool = False,
        pending: PendingSteps | None = None,
        gives_up: Callable[[], Array | bool] = bool,
    ) -> tuple[Steps, list[Episode]]:
        """Returns `length` steps of every env, and the episodes that ended well within them."""
        everyone = list(range(self.vector.size))
        pending = pending or PendingSteps()
        rows, episodes = pending.rows, pending.episodes
        for row, episode_start in zip(rows, pending.episode_starts, strict=True):
            # This draws, and notes, what it did the first time.
            explore(row.observation, episode_start)
        while len(rows) < length and not (one_episode and rows and self._ended.all()):
            interrupts.check()
            episode_start = self._ended | self._lost
            observation = self._restart(self._ended)
            action = explore(self._as_sensed(observation), episode_start)
            outcome = self.vector.step(everyone, self.vector.spaces.to_env_action(action))
            action, is_persons = outcome.executed(action, self.vector.spaces, self.stores_limited)
            if outcome.info.any():  # A discarded episode goes the way of one that blows up.
                asks = [bool((info or {}).get(infos.RERECORD)) for info in outcome.info]
                outcome = outcome._replace(broken=outcome.broken | asks)
            is_cut = outcome.truncated | (gives_up() & ~outcome.terminated)
            outcome = outcome._replace(truncated=is_cut)
            self._observation = outcome.observation
            step = Steps(observation, action, outcome.reward, self._observation, *outcome[2:])
            rows.append(self.for_the_learner(step))
            pending.episode_starts.append(episode_start)

            self._rewards += outcome.reward
            self._lengths += 1
            self.fail_fast.add(step, self._lengths)
            self._succeeded |= outcome.success == 1
            self._assisted += is_persons
            self._ended = outcome.terminated | outcome.truncated | outcome.broken
            for env in self._ended.nonzero()[0]:
                info = outcome.info[env] or {}
                if not outcome.broken[env]:
                    self._blow_ups_in_a_row = 0
                    elapsed = info.get(infos.ELAPSED, self._lengths[env].item())
                    totals = self._rewards[env].item(), elapsed
                    self._succeeded[env] |= infos.SUCCEEDED in info
                    successes = outcome.success[env].item(), self._succeeded[env].item()
                    ending = bool(outcome.terminated[env]), info
                    assisted = (self._assisted[env] / self._lengths[env]).item()
                    episode = Episode(*totals, *successes, *ending, assisted)
                    episode = episode._replace(cut=bool(self.test and self.is_endless()[env]))
                    episodes.append(episode.as_the_policys())
                    continue
                if self.test:  # There it is a failure.
                    episodes.append(Episode(0.0, self._lengths[env].item(), np.nan, broken=True))
                if not (
                    self.vector.resets_late or infos.STOPPED in info or info.get(infos.RERECORD)
                ):
                    self._drop()
        steps = Steps.join(rows, np.array)
        if not self.vector.borrowed:
            self._history.add(steps.action, self._lengths)
        self._broken = steps.broken[-1]
        return steps, episodes

    def count(self, steps: Steps, episodes: list[Episode], repeat: int) -> int:
        """The env's own steps. An episode may end amid an action, and a reset is no step."""
        actions = steps.reward.size - self.vector.resets_late * int(steps.broken.sum())
        return actions * repeat - sum(-episode.length % repeat for episode in episodes)

    def resume_episodes(self) -> str | None:
        """Brings the envs back to where the restored state has them, or else says why it cannot."""
        if not self._is_under_way:
            return None
        reason = None
        # Episodes that have just ended need no replay, but they show whether the env repeats.
        envs = np.flatnonzero(~self._broken & ~(self._ended & (self._lengths > LONGEST)))
        if isinstance(self.vector, UsersVector):
            reason = "The envs of a vector cannot be restored one by one"
        elif self.vector.borrowed:
            reason = None if self._ended.all() else "An env instance never has actions replayed"
        elif len(envs):
            with self.moments.held():
                if not self._history.replay(self.vector, envs, self._observation, self._rewards):
                    reason = "The env did not repeat its episode from the same seed and actions"
            if reason and self._lengths[envs].max() > LONGEST:
                reason = f"An episode is over {LONGEST:,} steps long"
        if reason or self.vector.borrowed:
            self.abandon_episodes()
        return reason

    @property
    def _counts(self) -> Array:
        return np.array([self.started, self.dropped, self._blow_ups_in_a_row, self._is_under_way])

    @_counts.setter
    def _counts(self, counts: Array) -> None:
        self.started, self.dropped, self._blow_ups_in_a_row, is_under_way = counts.tolist()
        self._is_under_way = bool(is_under_way)

    def _as_sensed(self, observation: Observation) -> Observation:
        if self.test or not self.noise:
            return observation
        now = self._seed, self._group.rank, self.started, int(self._lengths.sum())
        return self.noise.on(observation, np.random.default_rng(now))

    def for_the_learner(self, step: Steps) -> Steps:
        if not self.pays_own and step.info.any():
            pairs = zip(step.info, step.reward, strict=True)
            paid = [(info or {}).get(infos.NORMALISED_REWARD, own) for info, own in pairs]
            step = step._replace(reward=np.array(paid, np.float64))
        step = self._signals.rewarded(step)
        if self._signals.end_on_life_loss:
            if not all("lives" in (info or {}) for info in step.info[~step.broken]):
                raise InputError("end_on_life_loss needs envs whose info has lives.")
            lives = np.array([(info or {}).get("lives", 0) for info in step.info])
            self._lost, self._lives = _lost(self._lives, lives), lives
            step = step._replace(terminated=step.terminated | self._lost)
        return step

    def abandon_episodes(self) -> None:
        self._ended = np.ones(self.vector.size, dtype=bool)
        self._is_under_way = False

    def _restart(self, ended: Array) -> Observation:
        """The present observations, after resetting the envs whose episodes have ended."""
        if not (envs := ended.nonzero()[0].tolist()):
            return self._observation
        observation = Observation(*map(np.copy, self._observation))  # The last step keeps its own.
        while envs:
            self._history.seeds[envs] = numbers = [self._next_seed() for _ in envs]
            start = self.vector.reset(envs, numbers, self._is_under_way)
            for part, values in zip(observation, start, strict=True):
                part[envs] = values
            envs = np.compress(~start.is_sane(), envs).tolist()
            if envs:
                self.dropped += len(envs) - 1
                self._drop()
        self._is_under_way = True
        for count in (self._rewards, self._lengths, self._succeeded, self._assisted, self._lives):
            count[ended] = 0
        return observation

    def _next_seed(self) -> int:
        number, self.started = self.started * self._group.size + self._group.rank, self.started + 1
        return seeds.env_seed(self._seed, seeds.Use.TRAINING_EPISODE, number)

    def _drop(self) -> None:
        self.dropped += 1
        self._blow_ups_in_a_row += 1
        require_some_whole_episodes(self._blow_ups_in_a_row)
