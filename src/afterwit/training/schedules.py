"""A user's Optax schedule as the learning rate."""

import math
from collections.abc import Mapping
from typing import Any

from afterwit.algorithms.learner import OptimiserSettings
from afterwit.core import code
from afterwit.core.errors import InputError, describe
from afterwit.core.settings import Settings
from afterwit.run.counters import Counters


def moved_to_schedule(given: Mapping[str, Any]) -> dict[str, Any]:
    """Optax's own optimisers take a schedule as their learning_rate, so we do too."""
    settings = dict(given)
    if callable(rate := settings.get("learning_rate")):
        if "schedule" in settings or not getattr(rate, "__module__", "").startswith("optax."):
            raise InputError(
                "learning_rate must be a number, or an Optax schedule in place of schedule. For "
                "Stable-Baselines3's linear one, set schedule to linear; a function that you pass "
                "as schedule gets the env steps so far, and not the progress that remains."
            )
        settings["schedule"] = settings.pop("learning_rate")
    return settings


def following(settings: Settings, counters: Counters) -> Settings:
    """With a user's schedule checked, and told the run's env steps where a driver gives none."""
    if not code.is_function(schedule := settings[OptimiserSettings].schedule):
        return settings
    function = code.function(schedule)

    def rate(steps: int | None) -> float:
        steps = counters.updates + counters.steps if steps is None else steps
        try:
            value = float(function(steps))
        except Exception as error:
            raise InputError(f"schedule failed at {steps:,} steps ({describe(error)}).") from error
        if not 0 <= value < math.inf:
            raise InputError(f"schedule gave a learning rate of {value} at {steps:,} steps.")
        return value

    rate(None)
    return settings.replace(schedule=rate)
