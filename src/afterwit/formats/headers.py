"""What a model, a checkpoint or a params.json says about its run. Anyone may have edited it."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from afterwit.core.errors import InputError, describe

_KINDS: dict[str, Any] = {
    **dict.fromkeys(["env", "preset", "init", "success_key"], str | None),
    **dict.fromkeys(["algorithm", "preprocess", "eval_env", "env_function"], str),
    **dict.fromkeys(["env_kwargs", "eval_env_kwargs", "versions", "learner_fields"], dict),
    **dict.fromkeys(["goal_places", "data_parts"], dict),
    "action_repeat": int | None,
    **dict.fromkeys(["changes", "observation_keys"], list | tuple),
}


class Params(dict[str, Any]):
    """A run's settings, which remember the file that they were read from."""

    def __init__(self, values: Mapping[str, Any], file: Path, *, trust: bool) -> None:
        with reading(file):
            super().__init__(**values)
            for name, kind in _KINDS.items():
                if name in self and not isinstance(self[name], kind):
                    raise TypeError(f"{name} cannot be {self[name]!r}")
        self.file, self.trust = file.absolute(), trust


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    """Blames the file for what a missing or misshapen entry raises."""
    try:
        yield
    except InputError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{file} has an entry that is missing or not as afterwit wrote it ({describe(error)})."
        ) from error
