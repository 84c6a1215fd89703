"""Off-policy exploration: noise on continuous actions, and epsilon-greedy for discrete ones."""

import abc
import dataclasses
import math
import statistics
from collections.abc import Callable
from typing import Literal

import numpy as np

from afterwit.additions import wrist
from afterwit.core.errors import InputError
from afterwit.core.rules import COLLECTING, Need, equal, on
from afterwit.core.settings import setting
from afterwit.core.state import saved_as
from afterwit.core.steps import Array, Inputs, Observation
from afterwit.drivers.parameter_noise import ParameterNoise
from afterwit.maths.moments import Tensor
from afterwit.networks.actor import Actor
from afterwit.ranks.group import Group

Act = Callable[[Array, Array], Array]  # A learner's.
Behaviour = Callable[[Inputs, Array], Array]  # From inputs and episode starts to actions.

_SINGLE = Need(lambda _, run: run["chunk"] == 1, "a policy with chunks explores by its own draws")
_NOISY = (
    COLLECTING,
    Need(
        lambda own, run: (
            own.action_noise or run["learning_starts"] or run["head"] != "deterministic"
        ),
        "action_noise is 0",
    ),
)


@dataclasses.dataclass(frozen=True)
class NoiseSettings:
    """Exploration"""

    action_noise: float = setting(
        0.2,
        "Standard deviation of the exploration noise. It is in half action ranges, and is the "
        "sigma of an Ornstein-Uhlenbeck process.",
        least=0,
        needs=[COLLECTING, _SINGLE],
    )
    noise_correlation: float = setting(
        0.7,
        "Correlation of Gaussian action noise from one step to the next.",
        least=0,
        below=1,
        needs=[*_NOISY, equal("noise", "gaussian")],
    )
    random_actions: float = setting(
        0.1,
        "Chance of a uniformly random action while exploring.",
        least=0,
        most=1,
        needs=[COLLECTING, _SINGLE],
    )
    warm_up_noise: float = setting(
        0.7,
        "Standard deviation of the random actions before learning starts.",
        least=0,
        needs=[on("learning_starts")],
    )
    noise: Literal["gaussian", "ou"] = setting(
        "gaussian",
        "Kind of action noise: Gaussian, or an Ornstein-Uhlenbeck process that starts at 0.",
        needs=_NOISY,
    )
    ou_theta: float = setting(
        0.15,
        "The Ornstein-Uhlenbeck process's pull towards 0.",
        above=0,
        needs=[*_NOISY, equal("noise", "ou")],
    )
    ou_time_step: float = setting(
        1.0,
        "The Ornstein-Uhlenbeck process's time per env step.",
        above=0,
        needs=[*_NOISY, equal("noise", "ou")],
    )
    parameter_noise: float = setting(
        0.0,
        "Explore by noise on the actor's weights, which moves actions this far (RMS).",
        least=0,
        needs=[COLLECTING],
        on_host=True,
    )
    adaptation: float = setting(
        1.01,
        "Factor by which the scale of parameter noise adapts after each round of learning.",
        above=1,
        needs=[on("parameter_noise")],
    )
    noise_bursts: float = setting(
        0.0,
        "Chance that one number of an action is also pushed by half its range. It frees a stuck "
        "joint while the others stay precise.",
        least=0,
        below=1,
        needs=[COLLECTING],
    )
    wrist_actions: tuple[int, ...] = setting(
        (),
        "Indices of the numbers of an action that turn a wrist. They get a fifth of the "
        "exploration, and the actor pays for using them.",
        least=0,
        needs=[COLLECTING],
    )

    def __post_init__(self) -> None:
        if self.ou_theta * self.ou_time_step > 1:
            raise InputError("ou_theta times ou_time_step must be at most 1.")

    def advanced(self, noise: Tensor, episode_start: Tensor, normal: Tensor) -> Tensor:
        """The next step's noise, for an action_noise of 1. Each of these takes NumPy or JAX."""
        goes_on = ~episode_start[:, None]
        if self.noise == "ou":
            decay = 1 - self.ou_theta * self.ou_time_step
            return goes_on * decay * noise + math.sqrt(self.ou_time_step) * normal
        decay = goes_on * self.noise_correlation
        return decay * noise + (1 - decay**2) ** 0.5 * normal

    def warming_up(self, noise: Tensor) -> Tensor:
        return self._steadied((self.warm_up_noise * noise).clip(-1, 1))

    def exploring(self, action: Tensor, noise: Tensor, chance: Tensor, uniform: Tensor) -> Tensor:
        xp, action = noise.__array_namespace__(), action + self.action_noise * self._steadied(noise)
        if self.noise_bursts:  # From the noise's tails, so that a burst lasts as noise does.
            least = statistics.NormalDist().inv_cdf(1 - self.noise_bursts / 2)
            action += xp.sign(noise) * (abs(noise) > least)
        random = self._steadied(2 * uniform - 1)
        return xp.where(chance < self.random_actions, random, action.clip(-1, 1))

    def _steadied(self, noise: Tensor) -> Tensor:
        if not self.wrist_actions:
            return noise
        is_wrist = np.isin(np.arange(noise.shape[-1]), self.wrist_actions)
        return noise * np.where(is_wrist, wrist.NOISE_SHARE, 1).astype("f4")


@dataclasses.dataclass(frozen=True)
class EpsilonSettings:
    """Exploration"""

    epsilon_start: float = setting(1.0, "Chance of a random action at the start.", least=0, most=1)
    epsilon_end: float = setting(
        0.02, "Chance of a random action once exploration has decayed.", least=0, most=1
    )
    exploration_share: float = setting(
        0.1, "Share of the budget over which exploration decays.", above=0, most=1, main=True
    )
    parameter_noise: bool = setting(
        False,
        "Explore by noise on the Q heads' weights, scaled to change the policy as much as epsilon"
        " would.",
        on_host=True,
    )
    adaptation: float = setting(
        1.05,
        "Factor by which the scale of parameter noise adapts after each round of learning.",
        above=1,
        needs=[on("parameter_noise")],
    )

    def at(self, progress: float) -> float:
        ends = [self.epsilon_start, self.epsilon_end]
        return float(np.interp(progress, [0, self.exploration_share], ends))


@saved_as(parameter_noise="parameter_noise")
class Exploration(abc.ABC):
    parameter_noise: ParameterNoise | None = None

    @abc.abstractmethod
    def policy(
        self, actor: Actor, act: Act, rng: np.random.Generator, is_warming_up: bool
    ) -> Behaviour:
        """The behaviour policy for one cycle."""

    @abc.abstractmethod
    def distance(self, outputs: Array, perturbed: Array, actor: Actor) -> tuple[float, float]:
        """How far parameter noise has moved the policy, and how far it should."""

    def follow_schedule(self, progress: float) -> dict[str, float]:
        return {}

    def adapt(self, actor: Actor, seen: Observation, rng: np.random.Generator) -> dict[str, float]:
        if (noise := self.parameter_noise) is None:
            return {}
        inputs = actor.replayed_inputs(seen)
        noise.latest = noise.perturbed(actor, rng)
        distance, wanted = self.distance(
            actor.run(inputs).policy, noise.latest.run(inputs).policy, actor
        )
        noise.adapt(distance, wanted)
        return {"noise_distance": distance, "noise_scale": noise.scale}

    def _outputs(self, actor: Actor, rng: np.random.Generator) -> Callable[[Inputs, Array], Array]:
        if self.parameter_noise:
            return self.parameter_noise.outputs(actor, rng)
        return lambda inputs, _: actor.run(inputs).policy


@saved_as(noise="noise")
class ActionNoise(Exploration):
    def __init__(
        self, settings: NoiseSettings, num_envs: int, action_width: int, group: Group
    ) -> None:
        self._own = settings
        self.noise: Array = np.zeros((num_envs, action_width))  # For an action_noise of 1.
        if settings.parameter_noise:
            self.parameter_noise = ParameterNoise(
                settings.parameter_noise, settings.adaptation, num_envs, group
            )

    def policy(
        self, actor: Actor, act: Act, rng: np.random.Generator, is_warming_up: bool
    ) -> Behaviour:
        own, outputs_of = self._own, self._outputs(actor, rng)

        def choose(inputs: Inputs, episode_start: Array) -> Array:
            # Parameter noise draws first.
            outputs = None if is_warming_up else outputs_of(inputs, episode_start)
            self.noise = own.advanced(self.noise, episode_start, rng.normal(size=self.noise.shape))
            if outputs is None:
                return np.asarray(own.warming_up(self.noise))
            chance, uniform = rng.random((len(outputs), 1)), rng.random(self.noise.shape)
            action = np.asarray(act(outputs, self.noise))
            return np.asarray(own.exploring(action, self.noise, chance, uniform))

        return choose

    def distance(self, outputs: Array, perturbed: Array, actor: Actor) -> tuple[float, float]:
        assert self.parameter_noise
        plain, moved = map(actor.network.distribution.mode, (outputs, perturbed))
        return self.parameter_noise.mean((plain - moved) ** 2) ** 0.5, self._own.parameter_noise


@saved_as(epsilon="epsilon")
class EpsilonGreedy(Exploration):
    def __init__(self, settings: EpsilonSettings, num_envs: int, group: Group) -> None:
        self._own, self.epsilon = settings, settings.epsilon_start
        if settings.parameter_noise:
            self.parameter_noise = ParameterNoise(
                0.01, settings.adaptation, num_envs, group, "head"
            )

    def policy(
        self, actor: Actor, act: Act, rng: np.random.Generator, is_warming_up: bool
    ) -> Behaviour:
        epsilon, outputs_of = 1.0 if is_warming_up else self.epsilon, self._outputs(actor, rng)

        spaces = actor.spaces

        def exploit(inputs: Inputs, episode_start: Array) -> Array:
            noise = actor.network.distribution.noise(rng, len(episode_start))
            return np.asarray(act(outputs_of(inputs, episode_start), noise))

        def choose(inputs: Inputs, episode_start: Array) -> Array:
            is_random = rng.random((len(episode_start), 1)) < epsilon
            best = 0 if is_random.all() else exploit(inputs, episode_start)
            if spaces.mask_width:
                newest = actor.network.preprocessor.split_frames(inputs.vector)[:, -1] > 0
                scores = rng.random((len(newest), spaces.mask_width))
                return np.where(is_random, spaces.best_allowed(newest, scores), best)
            return np.where(
                is_random, rng.integers(spaces.action_classes[0], size=is_random.shape), best
            )

        return exploit if self.parameter_noise and not is_warming_up else choose

    def follow_schedule(self, progress: float) -> dict[str, float]:
        used, self.epsilon = self.epsilon, self._own.at(progress)
        return {"epsilon": used}

    def distance(self, outputs: Array, perturbed: Array, actor: Actor) -> tuple[float, float]:
        """A KL divergence, which should be that of an epsilon-greedy from a greedy policy."""
        assert self.parameter_noise
        plain, moved = (q - np.logaddexp.reduce(q, -1, keepdims=True) for q in (outputs, perturbed))
        divergence = self.parameter_noise.mean((np.exp(plain) * (plain - moved)).sum(-1))
        return divergence, -math.log(1 - self.epsilon + self.epsilon / plain.shape[-1])
