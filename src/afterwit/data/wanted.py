"""Which parts of the recorded observations a run reads, under which names and at which size."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.memory import require_memory
from afterwit.core.spaces import single_spaces
from afterwit.core.steps import Array
from afterwit.data.dataset import is_observed
from afterwit.data.recording import OBSERVATIONS, part_of
from afterwit.data.stored import Unread, numbers
from afterwit.envs import names
from afterwit.envs.adapters import layers
from afterwit.envs.goal_in_info import GoalInInfo
from afterwit.envs.names import Shape, Source
from afterwit.envs.view import Viewed, beneath
from afterwit.maths.images import automatic_size


class Chosen(NamedTuple):
    """The parts that were read from a log."""

    seen: dict[str, Array]  # By the log's names.
    sources: dict[str, Source]
    parts: Mapping[str, Shape]  # Of the env.
    shapes: dict[str, Shape]  # As `Dataset` has them.
    unused: list[str]

    def renamed(self, columns: Mapping[str, Array]) -> dict[str, Array]:
        """A log's columns, with its parts named, joined or split as they are wanted."""
        own = {part_of(name): values for name, values in columns.items() if is_observed(name)}
        kept = {name: values for name, values in columns.items() if not is_observed(name)}
        for name, source in self.sources.items():
            values = own[source.names[0]]
            if not source.is_one_part:
                values = source.read({n: own[n].reshape(len(values), -1) for n in source.names})
                fits = values.shape[1] == math.prod(shape := self.parts[name])
                values = np.ascontiguousarray(values.reshape(-1, *shape) if fits else values)
            kept[_column(name)] = values
        return kept


@dataclasses.dataclass(frozen=True)
class Wanted:
    """Parts have the names of `envs.names`.

    Attributes:
        parts: The shapes of the env's own parts that the run needs, if it has an env.
        keys: The setting observation_keys.
        image_size: That setting, for frames that are scaled as they are read. None is automatic.
        keeps_others: Whether arrays that nothing asks for stay, as they count in a run's checksum.
    """

    parts: Mapping[str, Shape] = dataclasses.field(default_factory=dict)
    keys: Sequence[str] = ()
    image_size: int | None = None
    keeps_others: bool = True

    @staticmethod
    def by(env: Any, *fields: Any) -> "Wanted":
        """For an env as the run sees it, or for None."""
        if env is None:
            return Wanted({}, *fields)
        plain = next((one.env for one in layers(env) if isinstance(one, GoalInInfo)), beneath(env))
        own = names.leaves(single_spaces(plain)[0])
        if isinstance(env, Viewed) and plain is env.env and "" not in own:
            seen, places = names.leaves(env.observation_space), env.view.places
            if not (places and places.functions):
                own = {n: v for n, v in own.items() if n in seen or (places and n in places.read)}
        return Wanted({name: space.shape for name, space in own.items()}, *fields)

    def read(self, log: Mapping[str, Any], rows_in_all: int) -> Chosen:
        """`rows_in_all` is of the log's dataset, if that is known."""
        own = {part_of(name): name for name in log if is_observed(name)}
        held = {part: log[name] for part, name in own.items()} if isinstance(log, dict) else {}
        unread = {part: one for part, one in held.items() if isinstance(one, Unread)}

        def rows_of(part: str) -> Array:
            return numbers(own[part], log[own[part]])

        def shape_of(part: str) -> Shape:
            return unread[part].shape if part in unread else rows_of(part).shape[1:]

        found = self._sources(list(own), shape_of, is_costly=bool(unread))
        used = dict.fromkeys(part for source in found.values() for part in source.names)
        alone = {one.names[0]: name for name, one in found.items() if one.is_one_part}
        cameras = [part for part in unread if part in alone and unread[part].is_image]
        shown = {part: self._shown(alone[part], unread[part].shape) for part in cameras}
        size = self.image_size
        size = automatic_size(max(map(max, shown.values()), default=0)) if size is None else size
        sizes = {part: unread[part].shape for part in used if part in unread}
        sizes |= {part: tuple(min(n, size or n) for n in shape) for part, shape in shown.items()}
        if rows_in_all:
            require_memory("the dataset", rows_in_all * sum(map(math.prod, sizes.values())))
        with ThreadPoolExecutor() as pool:  # Cameras are decoded side by side.
            rows = {part: pool.submit(unread[part].read, shape) for part, shape in sizes.items()}
        return Chosen(
            {own[p]: rows[p].result() if p in unread else rows_of(p) for p in used},
            found,
            self.parts,
            {_column(alone[p]): shape for p, shape in shown.items() if shape != sizes[p]},
            [] if self.keys else [part for part in unread if part not in used],
        )

    def _sources(
        self, own: list[str], shape_of: Callable[[str], Shape], is_costly: bool
    ) -> dict[str, Source]:
        """For each part to keep. A Dict env has itself made sure that the keys are its own."""
        picks = self.keys and "" not in own and set(self.parts) <= {""}
        picked = names.picked(self.keys, own) if picks else own
        if not self.parts:
            return {name: Source([name]) for name in own if name in picked or names.is_goal(name)}
        found = names.sources(self.parts, own, shape_of, self.keys)
        lacking = [name for name in self.parts if name not in found]
        if "" in lacking and sum(not names.is_goal(name) for name in own) > 1:
            raise InputError(
                f"the env's observation is one array, and the data has {', '.join(own)}; name "
                "those that make it up, in their order, with --observation-keys"
            )
        if is_costly:  # Said now, and not after minutes of decoding.
            for name in (one for one in lacking if not (found and names.is_goal(one))):
                raise InputError(
                    f"the env observes {name or 'one array'}, and the data has only "
                    f"{', '.join(own)}; --observation-keys picks the parts to use"
                )
        elif lacking or (self.keeps_others and not self.keys):
            used = {name for one in found.values() for name in one.names}
            return {name: Source([name]) for name in own if name not in used} | found
        return found

    def _shown(self, name: str, own: Shape) -> Shape:
        """The env's camera may be smaller. Other proportions may mean a crop, which we lack."""
        shape = self.parts.get(name, own)
        is_alike = len(shape) == len(own) == 3 and shape[2] == own[2] and shape[0] < own[0]
        if shape != own and not (is_alike and shape[0] * own[1] == shape[1] * own[0]):
            raise InputError(
                f"its frames have shape {own}, and the env's {name or 'image'} {shape}"
            )
        return shape


def _column(part: str) -> str:
    return f"{OBSERVATIONS}/{part}" if part else OBSERVATIONS
