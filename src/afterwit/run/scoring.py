"""Scoring a policy without exploration."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from afterwit.core import interrupts
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Episode
from afterwit.data.demonstrations import is_outside
from afterwit.drivers.collection import require_some_whole_episodes
from afterwit.drivers.diagnostics import ActorWithCritic
from afterwit.envs.vectors import observation_moments
from afterwit.envs.vectors.vector import Vector
from afterwit.formats.policy import Policy
from afterwit.networks.actor import Memory
from afterwit.ranks.group import ALONE, Group
from afterwit.run import info_keys

ENVS = 10  # Episodes played side by side.
LONGEST_UNLIMITED_EPISODE = 10_000  # Where the env sets no limit, a good policy may never end.
_Z = 1.959964  # Half of a normal's central 95%.


@dataclasses.dataclass(frozen=True)
class Score:
    """How a policy did.

    Attributes:
        episodes: How many episodes were scored.
        mean_return: The mean sum of the env's own rewards.
        mean_length: The mean steps in an episode.
        success_rate: The share of episodes whose last step is a success; None if the env does not
            say.
        any_step_success_rate: The share with a success on any step.
        returns: Each episode's return.
        dropped_episodes: Episodes that blew up. Others were played in their place.
        terminated_share: The share of episodes that the env ended, and not a time limit.
        lengths: Each episode's steps.
        successes: Whether each episode ended in success; None if the env does not say.
        terminations: Whether the env ended each episode, and not a time limit.
        infos: The info of each episode's last step.
    """

    episodes: int
    mean_return: float
    mean_length: float
    success_rate: float | None
    any_step_success_rate: float | None
    returns: tuple[float, ...] = dataclasses.field(repr=False)
    dropped_episodes: int = 0
    terminated_share: float = 0.0
    lengths: tuple[int, ...] = dataclasses.field(default=(), repr=False)
    successes: tuple[bool | None, ...] = dataclasses.field(default=(), repr=False)
    terminations: tuple[bool, ...] = dataclasses.field(default=(), repr=False)
    infos: tuple[Mapping[str, Any], ...] = dataclasses.field(default=(), repr=False, compare=False)

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Score":
        """Sums up finished episodes.

        Args:
            episodes: At least one episode.
        """
        whole = [Episode(*one) for one in episodes]  # An older checkpoint's lack the last fields.
        returns, lengths, successes, at_any_step, terminated = np.array([e[:5] for e in whole]).T
        rates: tuple[float | None, float | None] = None, None
        if at_any_step.any() or not np.isnan(successes).all():
            rates = float(np.mean(successes == 1)), float(at_any_step.mean())
        means = float(returns.mean()), float(lengths.mean())
        return cls(
            len(episodes),
            *means,
            *rates,
            tuple(returns.tolist()),
            terminated_share=float(terminated.mean()),
            lengths=tuple(map(int, lengths)),
            successes=tuple(None if np.isnan(one) else bool(one) for one in successes),
            terminations=tuple(map(bool, terminated)),
            infos=tuple(one.info for one in whole),
        )

    @property
    def info_means(self) -> dict[str, float]:
        """The mean of each number in the episodes' last infos."""
        return info_keys.means(self.infos)

    @property
    def success_interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval of the success rate."""
        if self.success_rate is None:
            return None
        p, n = self.success_rate, self.episodes
        centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
        reach = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
        return max(0.0, min(p, centre - reach)), min(1.0, max(p, centre + reach))

    @property
    def return_interval(self) -> tuple[float, float] | None:
        """Student's 95% interval of the mean return."""
        if self.episodes < 2:
            return None
        from scipy.special import stdtrit  # Slow to import.

        error = np.std(self.returns, ddof=1) / math.sqrt(self.episodes)
        reach = float(stdtrit(self.episodes - 1, 0.975) * error)
        return self.mean_return - reach, self.mean_return + reach


def play(
    policy: Policy,
    vector: Vector,
    seeds: Iterator[int],
    count: int,
    group: Group = ALONE,
    around_envs: Callable[[], contextlib.AbstractContextManager[None]] = interrupts.exit_as_error,
    rng: np.random.Generator | None = None,
) -> list[Episode]:
    """Plays `count` episodes, replacing any that blows up. With `rng`, actions are drawn.

    Every episode that starts is played to its end: taking the first to finish favours short ones.
    """
    episodes: list[Episode] = []
    blow_ups_in_a_row = 0
    while len(episodes) < count:
        wave = list(itertools.islice(seeds, min(vector.size * group.size, count - len(episodes))))
        own = wave[group.rank :: group.size]
        with around_envs(), observation_moments.held_at(policy.info, vector):
            played = _play_side_by_side(policy, vector, own, rng) if own else []
        whole = [episode for theirs in group.gather(played) for episode in theirs]
        blow_ups_in_a_row = 0 if whole else blow_ups_in_a_row + len(wave)
        with around_envs():
            require_some_whole_episodes(blow_ups_in_a_row)
        episodes += whole
    return episodes


def fitted(vector: Vector, policy: Policy) -> Vector:
    """Refuses envs that the policy does not fit, and has them read just what it asks for."""
    require_fit(policy, vector.spaces)
    vector.spaces = policy._actor.own_spaces
    return vector


def require_fit(policy: Policy, spaces: Spaces) -> None:
    """A policy that has seen no env keeps to its data's actions, which the env need only allow."""
    own = policy._actor.own_spaces
    if policy.info.get("without_env") and own.action_shape == spaces.action_shape:
        extremes = np.array([own.action_low, own.action_high])
        if not is_outside(extremes, spaces).any():
            spaces = dataclasses.replace(
                spaces, action_low=own.action_low, action_high=own.action_high
            )
    own.require_same(spaces)


def noting_values(policy: Policy) -> tuple[Policy, list[float]]:
    """A copy of the policy, and the list where it notes its actions' Q if it has a critic."""
    values: list[float] = []
    if isinstance(actor := policy._actor, ActorWithCritic):
        policy = dataclasses.replace(policy, _actor=dataclasses.replace(actor, values=values))
    return policy, values


def reports_success(policy: Policy, vector: Vector) -> bool:
    return Score.of(play(policy, vector, itertools.count(), 1)).success_rate is not None


def _play_side_by_side(
    policy: Policy, vector: Vector, seeds: Sequence[int], rng: np.random.Generator | None
) -> list[Episode]:
    running = np.arange(len(seeds))
    rewards, succeeded = np.zeros(len(seeds)), np.zeros(len(seeds), dtype=bool)
    ended: dict[int, Episode] = {}
    interrupts.check()
    observation = vector.reset(running.tolist(), seeds)
    going_on, memory = observation.is_sane(), policy._actor.blank_memory(len(seeds))
    length = 0
    while going_on.any():
        running, observation = running[going_on], observation.at(going_on)
        action, memory = policy._actor.choose(
            observation, Memory(*(part[going_on] for part in memory)), rng
        )
        interrupts.check()
        outcome = vector.step(running.tolist(), vector.spaces.to_env_action(action))
        observation, length = outcome.observation, length + 1
        rewards[running] += outcome.reward
        succeeded[running] |= outcome.success == 1
        over = outcome.terminated | outcome.truncated
        over |= vector.time_limit is None and length >= LONGEST_UNLIMITED_EPISODE
        for row in np.flatnonzero(over & ~outcome.broken):
            env = running[row]
            successes = outcome.success[row].item(), succeeded[env].item()
            ending = bool(outcome.terminated[row]), outcome.info[row] or {}
            ended[env] = Episode(rewards[env].item(), length, *successes, *ending)
        going_on = ~(over | outcome.broken)
    return [ended[env] for env in sorted(ended)]
