"""What a callback gets."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from afterwit.core.errors import InputError
from afterwit.envs.vectors.training_envs import TrainingEnvs
from afterwit.formats.policy import Policy
from afterwit.logs.progress import Row, require_column_name
from afterwit.run.info_keys import number


@dataclasses.dataclass(frozen=True)
class Report:
    """What a callback gets at each row of the logs.

    Attributes:
        steps: The env steps so far.
        row: The row, by the names of progress.csv.
        policy: The policy that was just tested.
        dir: The run folder.
        envs: The training envs, with `get_attr`, `set_attr` and `call`.
    """

    steps: int
    row: Row
    policy: Policy
    dir: Path
    envs: TrainingEnvs = None  # type: ignore[assignment]
    _logged: set[str] = dataclasses.field(default_factory=set, repr=False)

    def log(self, name: str, value: Any) -> None:
        """Adds a number of your own to this row, in every log format.

        Args:
            name: The column, such as "mine/level".
            value: One number.
        """
        require_column_name(name)
        if name in self.row and name not in self._logged:
            raise InputError(f"The run logs {name} itself; choose another name.")
        if math.isnan(number(value)) and not isinstance(value, float):
            raise InputError(f"{name} must be one number, not {value!r:.100}.")
        self._logged.add(name)
        self.row[name] = value if type(value) is int else number(value)  # type: ignore[index]


Callback = Callable[[Report], object]
