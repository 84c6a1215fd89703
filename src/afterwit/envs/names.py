"""Fitting the parts of one observation to those of another, as datasets and envs name them.

A part's name is its path of keys, joined by "/". An observation that is one array has the name "".
"""

import functools
import itertools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import gymnasium as gym
import numpy as np

from afterwit.core.errors import unknown
from afterwit.core.spaces.goals import GOAL_KEYS

E = TypeVar("E")
Shape = tuple[int, ...]
# What envs call the parts that LeRobot and robomimic name otherwise.
_ALIASES = {"agent_pos": "state", "pixels": "images", "image": "images", "object-state": "object"}
_WHOLES = ("", "observation.state")  # These may be several parts, joined.


class Source(NamedTuple):
    """The parts that make up a part, and which of their numbers if not all."""

    names: Sequence[str]
    span: slice | None = None

    @property
    def is_one_part(self) -> bool:
        return len(self.names) == 1 and not self.span

    def read(self, parts: Mapping[str, Any]) -> Any:
        own = [parts[name] for name in self.names]
        joined = own[0] if len(own) == 1 else np.concatenate(list(map(np.atleast_1d, own)), -1)
        return np.asarray(joined)[..., self.span] if self.span else joined


def leaves(nest: Any, *path: str | int) -> dict[str, Any]:
    """The parts of an observation, or of a space, by name."""
    if not isinstance(nest, Mapping | tuple | gym.spaces.Tuple):
        return {"/".join(map(str, path)): nest}
    members = nest.items() if isinstance(nest, Mapping) else enumerate(nest)
    return {n: v for key, member in members for n, v in leaves(member, *path, key).items()}


def is_goal(name: str) -> bool:
    return name.partition("/")[0] in GOAL_KEYS


def picked(keys: Sequence[str], names: Collection[str]) -> list[str]:
    """The parts that keys name, in their order. A key may name a group, such as pixels."""
    for key in keys:
        if not _named(key, names):
            raise unknown("observation key", key, names)
    return list(dict.fromkeys(name for key in keys for name in _named(key, names)))


def pruned(nest: Any, names: Collection[str], *path: str) -> Any:
    """An observation, or a space, with only these parts."""
    if not isinstance(nest, Mapping):
        return nest
    own = (key for key in nest if leaves(nest[key], *path, key).keys() & names)
    kept = {key: pruned(nest[key], names, *path, key) for key in own}
    return gym.spaces.Dict(kept) if isinstance(nest, gym.spaces.Dict) else kept


def sources(
    wanted: Mapping[str, Shape],
    names: Collection[str],
    shape_of: Callable[[str], Shape],
    keys: Sequence[str],
) -> dict[str, Source]:
    """Where each wanted part is among `names`, if it is. `keys` order parts that are joined."""
    found = {name: Source([other]) for name, other in paired(wanted, names).items()}
    lacking = [name for name in wanted if name not in found and not is_goal(name)]
    unpaired = [n for n in names if Source([n]) not in found.values() and not is_goal(n)]

    def members(of: list[str], shape: Callable[[str], Shape], whole: Shape) -> list[str]:
        if named := [name for key in keys for name in _named(key, of)]:
            return list(dict.fromkeys(named))
        alike = [name for name in of if (len(shape(name)) > 2) == (len(whole) > 2)]
        return alike if len(alike) == 1 else []

    for whole in (name for name in _WHOLES if name in lacking):
        if own := members(unpaired, shape_of, wanted[whole]):
            return found | {whole: Source(own)}
    for whole in (name for name in _WHOLES if name in unpaired and lacking and "" not in lacking):
        own = members(lacking, wanted.__getitem__, shape := shape_of(whole))
        ends = [0, *itertools.accumulate(math.prod(wanted[name]) for name in own)]
        if len(own) == 1:
            return found | {own[0]: Source([whole])}
        if shape[-1:] == (ends[-1],):
            spans = map(slice, ends, ends[1:])
            return found | {n: Source([whole], span) for n, span in zip(own, spans, strict=False)}
    return found


def paired(wanted: Collection[str], names: Collection[str]) -> dict[str, str]:
    """The name in `names` that means the same, for each that has one. The closest counts."""
    pairs: dict[str, str] = {}
    for spelling in (str, _plain, usual, lambda name: usual(name).removeprefix("images.")):
        for name in (one for one in wanted if one not in pairs):
            free = (other for other in names if other not in pairs.values())
            if len(same := [other for other in free if spelling(other) == spelling(name)]) == 1:
                pairs[name] = same[0]
    return pairs


def usual(name: str) -> str:
    """What follows "observation." in LeRobot's name for a part."""
    head, dot, rest = _plain(name).partition(".")
    return _ALIASES.get(head, head) + dot + rest


def as_in_data(observation: Any, data_parts: Mapping[str, Any] | None) -> Any:
    """For a policy from data alone, which knows the parts by the data's names."""
    if not data_parts or (own := leaves(observation)).keys() >= data_parts["shapes"].keys():
        return observation
    found = _sources_for(data_parts, own)
    return _nested({n: one.read(own) for n, one in found.items()}, dict) if found else observation


def env_as_in_data(env: E, data_parts: Mapping[str, Any] | None) -> E | gym.Env[Any, Any]:
    """The same for an env. One that does not fit is left for its user to refuse."""
    if not (data_parts and isinstance(env, gym.Env)):
        return env
    own = leaves(env.observation_space)
    found = _sources_for(data_parts, own)
    if not found or found == {name: Source([name]) for name in own}:
        return env

    def space_of(source: Source) -> gym.Space[Any]:
        if source.is_one_part:
            return own[source.names[0]]  # type: ignore[no-any-return]
        blank = source.read({name: np.zeros(own[name].shape) for name in source.names})
        return gym.spaces.Box(-np.inf, np.inf, blank.shape, np.float64)

    def renamed(observation: Any) -> Any:
        return _nested({name: one.read(leaves(observation)) for name, one in found.items()}, dict)

    space = _nested({name: space_of(one) for name, one in found.items()}, gym.spaces.Dict)
    return gym.wrappers.TransformObservation(env, renamed, space)


def _sources_for(data_parts: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Source]:
    wanted = data_parts["shapes"]
    found = sources(wanted, own, lambda name: np.shape(own[name]), data_parts["keys"])
    goals = {name: Source([name]) for name in own if is_goal(name) and any(map(is_goal, wanted))}
    return goals | found if len(found) == len(wanted) else {}


def _nested(parts: Mapping[str, Any], kind: Callable[[Any], Any]) -> Any:
    if "" in parts:
        return parts[""]
    groups: dict[str, dict[str, Any]] = {}
    for name, part in parts.items():
        key, _, rest = name.partition("/")
        groups.setdefault(key, {})[rest] = part
    return kind({key: _nested(group, kind) for key, group in groups.items()})


def _named(key: str, names: Collection[str]) -> list[str]:
    return (
        [name for name in names if f"{name}/".startswith(f"{key}/")]
        or list(paired([key], names).values())
        or [name for name in names if usual(name).startswith(f"{usual(key)}.")]
    )


@functools.lru_cache(1024)
def _plain(name: str) -> str:
    return re.sub(r"^(observation\.|obs/|observations/)", "", name).replace("/", ".")
