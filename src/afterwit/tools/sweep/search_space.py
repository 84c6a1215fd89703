"""The settings that a sweep searches, as Optuna's distributions."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from afterwit.core.errors import InputError, describe

_DECIDED_BY_THE_SWEEP = ("seed", "steps", "out", "label", "eval_interval", "unpickle_demos")


class Space:
    """Each name has a list of choices, or a table with low, high, and perhaps log or step."""

    def __init__(self, entries: Mapping[str, Any], reals: set[str]) -> None:
        """The settings named in `reals` are not whole numbers, whatever their bounds look like."""
        if not entries:
            raise InputError("The space names no setting to search.")
        self.entries = entries
        self.distributions = {n: _distribution(n, e, n in reals) for n, e in entries.items()}

    def corners(self) -> Iterator[dict[str, Any]]:
        """Each choice and each bound, so that a bad one is refused before any trial."""
        for name, entry in self.entries.items():
            values = entry if isinstance(entry, list) else (entry["low"], entry["high"])
            yield from ({name: value} for value in values)

    def settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """From a trial's parameters, whose choices are JSON, since Optuna takes no list as one."""
        is_choice = {name: isinstance(entry, list) for name, entry in self.entries.items()}
        return {name: json.loads(v) if is_choice[name] else v for name, v in params.items()}


def _distribution(name: str, entry: Any, is_real: bool) -> Any:
    from optuna import distributions

    if name in _DECIDED_BY_THE_SWEEP:
        raise InputError(f"{name} cannot be searched.")
    try:
        if isinstance(entry, list):
            return distributions.CategoricalDistribution([json.dumps(one) for one in entry])
        if not is_real and all(type(entry[bound]) is int for bound in ("low", "high")):
            return distributions.IntDistribution(**entry)
        return distributions.FloatDistribution(**entry)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"In the space, {name} must be a list of choices, or like "
            f"{{ low = 1e-4, high = 1e-2, log = true }} ({describe(error)})."
        ) from None
