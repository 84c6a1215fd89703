"""What a sweep was asked to do, checked before anything is written."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

from optuna import distributions

from afterwit.config import algorithms
from afterwit.config.sources import read_config
from afterwit.core import sharing, tracing
from afterwit.core.errors import InputError, describe
from afterwit.envs.make import EnvSource
from afterwit.formats import trust
from afterwit.run import env_choice
from afterwit.tools import carrying_on
from afterwit.tools.curves import MEASURES
from afterwit.training.logged_data import no_env

_KWARGS = {"env_kwargs", "eval_env_kwargs"}
_DECIDED_BY_THE_SWEEP = {"seed", "steps", "out", "label", "eval_interval", "unpickle_demos"}
_DECIDED_BY_THE_SWEEP |= {"algorithm", "env", "callback", "quiet", "trust"}
_MOST_CHOICES = 1000


@dataclasses.dataclass
class Search:
    algorithm: str
    env: str | None
    space: dict[str, Any]  # Lists of choices, or tables with low, high, and perhaps log or step.
    settings: dict[str, Any]  # Shared by all trials.
    y: str | None
    lower_is_better: bool
    out: Path
    trials: int
    seeds: int
    quiet: bool

    def distributions(self) -> dict[str, Any]:
        reals = tracing.real_values(algorithms.find(self.algorithm, self.settings).records)
        return {name: _distribution(name, e, name in reals) for name, e in self.space.items()}

    def settings_of(self, params: dict[str, Any]) -> dict[str, Any]:
        """From a trial's parameters, whose choices are text, since Optuna takes no list as one."""
        choices = {n: _choices(n, e) for n, e in self.space.items() if isinstance(e, list)}
        return {name: choices[name][v] if name in choices else v for name, v in params.items()}

    def options(self, own: dict[str, Any]) -> dict[str, Any]:
        """For `train`. A trial's `own` arguments for an env go on top of the shared ones."""
        merged = {name: (self.settings.get(name) or {}) | own[name] for name in _KWARGS & set(own)}
        return self.settings | own | merged

    def check(self) -> None:
        """Refuses what would fail in every trial, and any bad choice or bound."""
        shared, from_file, saved = self.settings, {}, {}
        if not self.distributions():
            raise InputError("The space names no setting to search.")
        for name in shared.keys() & self.space.keys() - _KWARGS:
            raise InputError(f"{name} is both set and searched.")
        if config := shared.get("config"):
            from_file = sharing.restored(read_config(Path(config)))
            if env_choice.is_same(from_file.get("env", self.env), self.env):
                saved = {"env_kwargs": from_file.get("env_kwargs", {})}
                trust.check(Path(config), saved, trust=shared.get("trust", False), env=self.env)
        ends = {
            n: e if isinstance(e, list) else [e["low"], e["high"]] for n, e in self.space.items()
        }
        kwargs = self.options({name: values[0] for name, values in ends.items()}).get("env_kwargs")
        kwargs = env_choice.of_a_run(saved | {"env": self.env}, kwargs, None, None)["env_kwargs"]
        source = EnvSource(self.env or no_env, kwargs)
        with source.opened() if self.env else contextlib.nullcontext():
            for options in (shared | {name: v} for name, values in ends.items() for v in values):
                carrying_on.check(self.algorithm, self.env, options | {"env_kwargs": kwargs})
        if not self.env and self.y in (None, *MEASURES):
            raise InputError("With no env to test in, give y=validation_loss and lower_is_better.")
        keys = shared.get("info_keys") or from_file.get("info_keys") or ()
        known = [
            *MEASURES,
            "validation_loss",
            *(keys.split(",") if isinstance(keys, str) else keys),
        ]
        if self.y not in (None, *known) and "/" not in str(self.y):
            raise InputError(f"y must be {', '.join(known)} or a column; see info_keys.")


def _choices(name: str, entry: list[Any]) -> dict[str, Any]:
    """Under the text that the study keeps for each, which holds no secret."""
    if len(entry) > _MOST_CHOICES:
        raise ValueError(f"it has more than {_MOST_CHOICES:,} choices")
    found = {json.dumps(sharing.shareable(one, name)): one for one in entry}
    if len(found) < len(set(map(json.dumps, entry))):
        raise ValueError("two of them differ only in a secret")
    return found


def _distribution(name: str, entry: Any, is_real: bool) -> Any:
    if name in _DECIDED_BY_THE_SWEEP:
        raise InputError(f"{name} cannot be searched.")
    if name in _KWARGS and not (isinstance(entry, list) and set(map(type, entry)) == {dict}):
        raise InputError(f"Each choice of {name} must be a table of names with values.")
    try:
        if isinstance(entry, list):
            return distributions.CategoricalDistribution(list(_choices(name, entry)))
        if not is_real and all(type(entry[bound]) is int for bound in ("low", "high")):
            return distributions.IntDistribution(**entry)
        return distributions.FloatDistribution(**entry)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"In the space, {name} must be a list of choices, or like "
            f"{{ low = 1e-4, high = 1e-2, log = true }} ({describe(error)})."
        ) from None
