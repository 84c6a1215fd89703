"""Other ways for DDPG's critic to hold Q: between bounds, standardised, or with an L2 penalty."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from afterwit.algorithms.ddpg import DDPG, State
from afterwit.algorithms.learner import Context, Metrics, weighted_mean
from afterwit.core.errors import InputError
from afterwit.core.settings import setting
from afterwit.core.steps import Batch
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks.layers import Weights

_LEAST_DEVIATION = 0.01  # Of returns.


@dataclasses.dataclass(frozen=True)
class CriticSettings:
    """Additions: critic"""

    logistic_critic: bool = setting(
        True, "Learn Q's place between its bounds by cross-entropy. Needs a sparse reward."
    )
    critic_l2: float = setting(
        0.0, "Weight of the L2 penalty on the critic's hidden weights.", least=0
    )
    normalise_returns: bool = setting(False, "Train the critic on standardised targets.")
    pop_art: bool = setting(
        True,
        "Under normalise_returns, rescale the critic's last layer so that Q stays the same "
        "(PopArt).",
    )

    def __post_init__(self) -> None:
        if self.normalise_returns and self.logistic_critic:
            raise InputError("normalise_returns and logistic_critic both scale Q; choose one.")

    def idle(self) -> dict[str, str]:
        return {} if self.normalise_returns else {"pop_art": "normalise_returns is off"}


class LogisticCritic(DDPG):
    def q(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        lowest, highest, _ = context.scale
        return lowest + (highest - lowest) * jax.nn.sigmoid(outputs[..., 0])

    def regression_loss(
        self, outputs: Tensor, targets: Tensor, state: State, batch: Batch, context: Context
    ) -> Tensor:
        lowest, highest, _ = context.scale
        places = (targets - lowest) / (highest - lowest)
        entropy = optax.sigmoid_binary_cross_entropy(outputs[..., 0], places)
        # Near mid-range, this factor makes it the squared error.
        return weighted_mean(entropy, batch) * (highest - lowest) ** 2 / 2


class NormalisedReturns(DDPG):
    """Pop-Art (van Hasselt et al., arXiv 1602.07714). Its moments are in the env's own units."""

    def init(self, weights: Weights, rng: np.random.Generator) -> State:
        state = super().init(weights, rng)
        return state._replace(extras=state.extras | {"return_moments": Moments.initial(1)})

    def update(self, state: State, batch: Batch, context: Context) -> tuple[State, Metrics]:
        returns = self.targets(state, batch, context) * context.scale.unit
        return super().update(self.renormalised(state, returns), batch, context)

    def renormalised(self, state: State, returns: Tensor) -> State:
        old = state.extras["return_moments"]
        new = self.allreduce.updated(old, returns[:, None])

        def with_same_q(critic: Weights) -> Weights:
            (matrix, bias), factor = critic["q"], (_deviation(old) / _deviation(new))[0]
            shift = ((old.mean - new.mean) / _deviation(new))[0]
            return critic | {
                "q": [matrix.at[:, 0].mul(factor), bias.at[0].mul(factor).at[0].add(shift)]
            }

        if self.settings[CriticSettings].pop_art:
            online, target = (
                list(map(with_same_q, c)) for c in (state.critics, state.target_critics)
            )
            state = state._replace(critics=online, target_critics=target)
        return state._replace(extras=state.extras | {"return_moments": new})

    def q(self, outputs: Tensor, state: State, context: Context) -> Tensor:
        moments = state.extras["return_moments"]
        return (moments.mean + _deviation(moments) * outputs[..., 0]) / context.scale.unit

    def regression_loss(
        self, outputs: Tensor, targets: Tensor, state: State, batch: Batch, context: Context
    ) -> Tensor:
        moments, returns = state.extras["return_moments"], targets * context.scale.unit
        standardised = moments.standardise(returns, _LEAST_DEVIATION)
        return super().regression_loss(outputs, standardised, state, batch, context)

    def model_extras(self, state: State) -> dict[str, Any]:
        return super().model_extras(state) | {"return_moments": state.extras["return_moments"]}


class CriticL2(DDPG):
    def critic_loss(
        self, critics: list[Weights], state: State, batch: Batch, context: Context
    ) -> tuple[Tensor, Metrics]:
        loss, metrics = super().critic_loss(critics, state, batch, context)
        hidden = [layer[0] for critic in critics for name, layer in critic.items() if name != "q"]
        squares = sum((matrix**2).sum() for matrix in hidden)
        return loss + self.settings[CriticSettings].critic_l2 * squares / 2, metrics


def _deviation(moments: Moments) -> Tensor:
    return jnp.maximum(moments.variance**0.5, _LEAST_DEVIATION)
