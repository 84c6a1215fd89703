"""acer's `learn`. docs/from-baselines.md lists the settings."""

from typing import Any

from afterwit.baselines.translation import learning, on_policy
from afterwit.baselines.translation.model import Model


def learn(
    network: Any, env: Any, seed: int | None = None, total_timesteps: float = 80e6, **settings: Any
) -> Model:
    return learning.learn(
        on_policy.ACER, env, total_timesteps, {"network": network, "seed": seed, **settings}
    )
