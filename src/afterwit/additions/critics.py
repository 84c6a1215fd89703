"""Other ways for DDPG's critic to hold Q: between bounds, standardised, or with an L2 penalty."""

import dataclasses
from typing import Any

import numpy as np

from afterwit.algorithms.ddpg import DDPG, PlainQ, State
from afterwit.algorithms.learner import Context, ExtraLoss
from afterwit.core.errors import InputError
from afterwit.core.rules import SPARSE, on
from afterwit.core.settings import setting
from afterwit.core.steps import Batch
from afterwit.core.tracing import traced
from afterwit.maths.lazy import jax, jnp, optax
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks.layers import Weights

_LEAST_DEVIATION = 0.01  # Of returns.
_BLUR, _MARGIN = 0.75, 2  # In gaps between atoms.


@dataclasses.dataclass(frozen=True)
class CriticSettings:
    """Additions: critic"""

    logistic_critic: bool = setting(
        True,
        "Learn Q's place between its bounds by cross-entropy. Needs a sparse reward.",
        needs=[SPARSE],
        fixed=True,
    )
    critic_l2: float = setting(
        0.0, "Weight of the L2 penalty on the critic's hidden weights.", least=0
    )
    normalise_returns: bool = setting(
        False, "Train the critic on standardised targets.", fixed=True
    )
    pop_art: bool = setting(
        True,
        "Under normalise_returns, rescale the critic's last layer so that Q stays the same "
        "(PopArt).",
        needs=[on("normalise_returns")],
    )

    def __post_init__(self) -> None:
        if self.normalise_returns and self.logistic_critic:
            raise InputError("normalise_returns and logistic_critic both scale Q; choose one.")


class LogisticQ(PlainQ):
    def q(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        lowest, highest, _ = context.scale
        return lowest + (highest - lowest) * jax.nn.sigmoid(outputs[..., 0])

    def errors(self, outputs: Tensor, targets: Tensor, state: State, context: Context) -> Tensor:
        lowest, highest, _ = context.scale
        places = (targets - lowest) / (highest - lowest)
        entropy = optax.sigmoid_binary_cross_entropy(outputs[..., 0], places)
        return entropy * (highest - lowest) ** 2 / 2  # Near mid-range, this is the squared error.


@dataclasses.dataclass(frozen=True)
class NormalisedQ(PlainQ):
    """Pop-Art (van Hasselt et al., arXiv 1602.07714). Its moments are in the env's own units."""

    pop_art: bool

    def init(self) -> dict[str, Any]:
        return {"return_moments": Moments.initial(1)}

    def before_update(self, learner: DDPG, state: State, batch: Batch, context: Context) -> State:
        returns = learner.targets(state, batch, context) * context.scale.unit
        moments = learner.allreduce.updated(state.extras["return_moments"], returns[:, None])
        return self.renormalised(state, moments)

    def renormalised(self, state: State, new: Moments) -> State:
        old = state.extras["return_moments"]

        def with_same_q(critic: Weights) -> Weights:
            (matrix, bias), factor = critic["q"], (_deviation(old) / _deviation(new))[0]
            shift = ((old.mean - new.mean) / _deviation(new))[0]
            return critic | {
                "q": [matrix.at[:, 0].mul(factor), bias.at[0].mul(factor).at[0].add(shift)]
            }

        if self.pop_art:
            online, target = (
                list(map(with_same_q, c)) for c in (state.critics, state.target_critics)
            )
            state = state._replace(critics=online, target_critics=target)
        return state._replace(extras=state.extras | {"return_moments": new})

    def q(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        moments = state.extras["return_moments"]
        return (moments.mean + _deviation(moments) * outputs[..., 0]) / context.scale.unit

    def errors(self, outputs: Tensor, targets: Tensor, state: State, context: Context) -> Tensor:
        moments, returns = state.extras["return_moments"], targets * context.scale.unit
        return (outputs[..., 0] - moments.standardise(returns, _LEAST_DEVIATION)) ** 2


@dataclasses.dataclass(frozen=True)
class CategoricalQ(PlainQ):
    """A histogram of the targets, each blurred by a Gaussian (Farebrother et al., 2403.03950).

    Its atoms span the largest target so far, which does the work of scaling the rewards.
    """

    width: int

    def init(self) -> dict[str, Any]:
        return {"largest_return": np.ones((), "f4")}

    def with_room_for(self, targets: Tensor, learner: DDPG, state: State) -> State:
        largest = learner.allreduce.mean(jnp.abs(targets).max())
        largest = jnp.maximum(state.extras["largest_return"], largest)
        return state._replace(extras=state.extras | {"largest_return": largest})

    def q(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        mean = jax.nn.softmax(outputs[..., : self.width]) @ self._atoms
        # Or a guess in the margin would widen the span, and with it that guess, without end.
        return state.extras["largest_return"] * mean.clip(-1, 1)

    def errors(self, outputs: Tensor, targets: Tensor, state: State, context: Context) -> Tensor:
        places, atoms = targets[:, None] / state.extras["largest_return"], self._atoms
        blurred = jax.nn.softmax(-(((atoms - places) / (_BLUR * (atoms[1] - atoms[0]))) ** 2) / 2)
        return optax.softmax_cross_entropy(outputs[..., : self.width], blurred)

    @property
    def _atoms(self) -> Tensor:
        """From -1 to 1, with a margin that holds the blur's tails."""
        last = (self.width - 1) / 2
        return (np.arange(self.width, dtype="f4") - last) / (last - _MARGIN)


@dataclasses.dataclass(frozen=True)
class CriticL2(ExtraLoss):
    own: CriticSettings

    def of_critics(
        self, critics: list[Weights], outputs: Tensor, batch: Batch, state: Any
    ) -> Tensor:
        hidden = [layer[0] for critic in critics for name, layer in critic.items() if name != "q"]
        return traced(self.own).critic_l2 * sum((one**2).sum() for one in hidden) / 2


def _deviation(moments: Moments) -> Tensor:
    return jnp.maximum(moments.variance**0.5, _LEAST_DEVIATION)
