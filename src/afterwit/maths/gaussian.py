"""A Gaussian squashed by tanh (Haarnoja et al., arXiv 1812.05905, appendix C)."""

import math

from afterwit.maths.moments import Tensor

_LOG_DEVIATION_RANGE = (-20.0, 2.0)


def sample_squashed(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Actions and their log densities, from [means, log deviations] and standard normal noise."""
    xp, width = outputs.__array_namespace__(), noise.shape[-1]
    mean, log_deviation = outputs[..., :width], outputs[..., width:].clip(*_LOG_DEVIATION_RANGE)
    raw = mean + xp.exp(log_deviation) * noise
    gaussian = -(noise**2) / 2 - log_deviation - math.log(2 * math.pi) / 2
    # log(1 - tanh(raw)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - xp.logaddexp(raw, -raw))
    return xp.tanh(raw), (gaussian - log_slope).sum(axis=-1)
