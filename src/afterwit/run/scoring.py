"""Scoring a policy without exploration."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from afterwit.core import infos, interrupts
from afterwit.core.errors import InputError
from afterwit.core.spaces import Spaces
from afterwit.core.steps import Episode
from afterwit.data.stand_in import narrowed
from afterwit.drivers.collection import require_some_whole_episodes
from afterwit.drivers.diagnostics import ActorWithCritic
from afterwit.envs.robot import then_holding
from afterwit.envs.vectors import observation_moments
from afterwit.envs.vectors.vector import Vector
from afterwit.formats.policy import Policy
from afterwit.networks.actor import Memory
from afterwit.ranks.group import ALONE, Group
from afterwit.run import info_keys

ENVS = 10  # Episodes played side by side.
LONGEST_EPISODE = 300_000  # Where the env sets no limit, a good policy may never end one.
NO_FLAG = (
    "until_success needs an env whose info has is_success or success; name any other flag with "
    "success_key."
)
_Z = 1.959964  # Half of a normal's central 95%.


@dataclasses.dataclass(frozen=True)
class Score:
    """How a policy did.

    Attributes:
        episodes: How many episodes were scored.
        mean_return: The mean sum of the env's own rewards.
        mean_length: The mean steps in an episode.
        success_rate: The share of episodes whose last step is a success; None if the env does not
            say, or if an episode was cut.
        any_step_success_rate: The share with a success on any step.
        returns: Each episode's return.
        dropped_episodes: Episodes that blew up. Each is a failure, and its return is no higher
            than that of the worst other episode.
        terminated_share: The share of episodes that the env ended, and not a time limit.
        lengths: Each episode's steps.
        successes: Whether each episode ended in success; None if the env does not say.
        terminations: Whether the env ended each episode, and not a time limit.
        infos: The info of each episode's last step.
        assisted_episodes: Episodes in which a person took over. Each is a failure.
        cut_episodes: Episodes that were given up, as the env did not end them.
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
    assisted_episodes: int = 0
    cut_episodes: int = 0

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Score":
        """Sums up finished episodes.

        Args:
            episodes: At least one episode.
        """
        whole = [Episode(*one) for one in episodes]  # An older checkpoint's lack the last fields.
        numbers = np.array([one[:5] for one in whole], float)
        returns, lengths, successes, at_any_step, terminated = numbers.T
        assisted, broken, cut = np.array([one[6:] for one in whole], bool).T
        # Where steps cost, to blow up early would otherwise pay.
        returns[broken] = returns[broken].clip(max=returns[~broken].min(initial=np.inf))
        rates: tuple[float | None, float | None] = None, None
        if (at_any_step.any() or not np.isnan(successes).all()) and not cut.any():
            rates = float(np.mean(successes == 1)), float(at_any_step.mean())
            successes[broken] = 0
        means = float(returns.mean()), float(lengths.mean())
        return cls(
            len(episodes),
            *means,
            *rates,
            tuple(returns.tolist()),
            dropped_episodes=int(broken.sum()),
            terminated_share=float(terminated.mean()),
            lengths=tuple(map(int, lengths)),
            successes=tuple(None if np.isnan(one) else bool(one) for one in successes),
            terminations=tuple(map(bool, terminated)),
            infos=tuple(one.info for one in whole),
            assisted_episodes=int(assisted.sum()),
            cut_episodes=int(cut.sum()),
        )

    @property
    def remarks(self) -> dict[str, str]:
        """A sentence for each kind of episode that the policy did not finish by itself."""
        endings = {
            "dropped_episodes": "blew up, and count as failures",
            "assisted_episodes": "were assisted by a person, and count as failures",
            "cut_episodes": f"were cut after {max(self.lengths, default=0):,} steps, as the env "
            "did not end them, so their returns are partial and there is no success rate",
        }
        return {
            name: f"{count:,} of {self.episodes:,} episodes {ending}."
            for name, ending in endings.items()
            if (count := getattr(self, name))
        }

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
    longest: int | None = None,
) -> list[Episode]:
    """Plays `count` episodes, or fewer if the env does not end one. With `rng`, actions are drawn.

    Every episode that starts is played to its end: taking the first to finish favours short ones.
    """
    episodes, longest = list[Episode](), longest or LONGEST_EPISODE
    while len(episodes) < count and not any(one.cut for one in episodes):
        wave = list(itertools.islice(seeds, min(vector.size * group.size, count - len(episodes))))
        own = wave[group.rank :: group.size]
        with around_envs(), observation_moments.held_at(policy.info, vector), then_holding(vector):
            played = _play_side_by_side(policy, vector, own, rng, longest) if own else []
        episodes += [episode for theirs in group.gather(played) for episode in theirs]
    return episodes


def fitted(vector: Vector, policy: Policy) -> Vector:
    """Refuses envs that the policy does not fit, and has them read just what it asks for."""
    require_fit(policy, vector.spaces)
    vector.spaces = policy._actor.own_spaces
    return vector


def is_from_data(policy: Policy) -> bool:
    """Whether data alone set its actions' bounds, in its own run or in that of its init."""
    return bool(policy.info.get("without_env") or policy.info.get("action_bounds"))


def require_fit(policy: Policy, spaces: Spaces) -> None:
    """A policy that has seen no env keeps to its data's actions, which the env need only allow."""
    own = policy._actor.own_spaces
    own.require_same(narrowed(spaces, own) if is_from_data(policy) else spaces)


def noting_values(policy: Policy) -> tuple[Policy, list[float]]:
    """A copy of the policy, and the list where it notes its actions' Q if it has a critic."""
    values: list[float] = []
    if isinstance(actor := policy._actor, ActorWithCritic):
        policy = dataclasses.replace(policy, _actor=dataclasses.replace(actor, values=values))
    return policy, values


def reports_success(policy: Policy, vector: Vector) -> bool:
    for seed in itertools.count():
        require_some_whole_episodes(seed)
        if not (episode := play(policy, vector, iter([seed]), 1)[0]).broken:
            break
    if episode.cut:
        raise InputError("until_success needs episodes that end; give the env a time limit.")
    return Score.of([episode]).success_rate is not None


def _play_side_by_side(
    policy: Policy,
    vector: Vector,
    seeds: Sequence[int],
    rng: np.random.Generator | None,
    longest: int,
) -> list[Episode]:
    running, rewards = np.arange(len(seeds)), np.zeros(len(seeds))
    succeeded, assisted = np.zeros((2, len(seeds)), dtype=bool)
    ended = [Episode(0.0, 0, np.nan, broken=True)] * len(seeds)  # Unless the reset goes well.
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
        observation, length, broken = outcome.observation, length + 1, outcome.broken
        rewards[running] += np.where(broken, 0, outcome.reward)
        succeeded[running] |= outcome.success == 1
        assisted[running] |= infos.takeovers(outcome.info)
        over = outcome.terminated | outcome.truncated | broken
        going_on = ~over & (vector.time_limit is not None or length < longest)
        for row in np.flatnonzero(~going_on):
            env = running[row]
            info = {} if broken[row] else outcome.info[row] or {}
            at_any_step = succeeded[env].item() or infos.SUCCEEDED in info
            successes = outcome.success[row].item(), at_any_step
            ending = bool(outcome.terminated[row] and not broken[row]), info
            flaws = assisted[env].item(), bool(broken[row]), not over[row]
            steps = (outcome.info[row] or {}).get(infos.ELAPSED, length)
            ended[env] = Episode(rewards[env].item(), steps, *successes, *ending, *flaws)
    return [one.as_the_policys() for one in ended]
