"""Returns and advantages. Arrays are [time, ...], and a discount of 0 ends an episode.

The last step's discount must be 0: what follows it belongs in its reward.
"""

from afterwit.maths.lazy import jax, jnp
from afterwit.maths.moments import Tensor


def advantages(reward: Tensor, discount: Tensor, value: Tensor, gae_lambda: float) -> Tensor:
    """Generalised advantage estimation (Schulman et al., arXiv 1506.02438).

    With a lambda of 1, advantage plus value is the n-step return.
    """
    errors = reward + discount * jnp.roll(value, -1, axis=0) - value
    return _sum_backwards(errors, gae_lambda * discount)


def retrace(reward: Tensor, discount: Tensor, q: Tensor, value: Tensor, ratio: Tensor) -> Tensor:
    """Targets for the Q of the actions taken (Munos et al., arXiv 1606.02647).

    target_t = reward_t + discount_t * (value_t+1 + min(1, ratio_t+1) * (target_t+1 - q_t+1))
    """
    errors = reward + discount * jnp.roll(value, -1, axis=0) - q
    return q + _sum_backwards(errors, discount * jnp.roll(jnp.minimum(1, ratio), -1, axis=0))


def _sum_backwards(terms: Tensor, decays: Tensor) -> Tensor:
    """total_t = term_t + decay_t * total_t+1"""

    def step(later: Tensor, now: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        total = now[0] + now[1] * later
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(terms[0]), (terms, decays), reverse=True)[1]
