"""What a setting needs to have an effect. Its field lists these."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from afterwit.core import code


@dataclasses.dataclass(frozen=True)
class Need:
    """`holds` gets the field's own record, and the run's values and facts by name.

    A need that asks for a name which the run does not have, or not yet, counts as met.
    """

    holds: Callable[[Any, Mapping[str, Any]], Any]
    otherwise: str  # Why the setting has no effect. {name} stands for a value, in words.

    def unmet(self, own: Any, run: Mapping[str, Any]) -> str | None:
        try:
            if self.holds(own, run):
                return None
        except KeyError:
            return None
        return self.otherwise.format_map({name: in_words(value) for name, value in run.items()})


def is_off(value: Any) -> bool:
    return not value or (isinstance(value, str) and value == "none")


def on(name: str, otherwise: str = "") -> Need:
    return Need(lambda _, run: not is_off(run[name]), otherwise or f"{name} is {{{name}}}")


def off(name: str, otherwise: str = "") -> Need:
    return Need(lambda _, run: is_off(run[name]), otherwise or f"{name} is on")


def equal(name: str, value: Any) -> Need:
    return Need(lambda _, run: run[name] == value, f"{name} is {{{name}}}")


def in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ",".join(map(in_words, value)) or "empty"
    if isinstance(value, float):
        return f"{value:g}"
    return "your own" if code.is_function(value) else "none" if value is None else str(value)


# Of the facts that probing a run's env finds.
GOALS = on("has_goals", "the env has no goals")
IMAGES = on("has_images", "the env shows no image")
DISCRETE = on("has_discrete_actions", "the env's actions are continuous")
CONTINUOUS = off("has_discrete_actions", "the env's actions are discrete")
SPARSE = on("has_tolerance", "it needs goals with a sparse reward")  # Or it is switched off.
# Of other settings.
HINDSIGHT = on("hindsight"), on("hindsight_ratio")
DEMOS = on("demos", "there are no demos")
COLLECTING = on("steps")  # Which a run on logged data may not do.
