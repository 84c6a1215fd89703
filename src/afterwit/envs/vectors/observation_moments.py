"""The running moments of an env's normalising wrappers, which belong with the model.

In training, each copy of the env updates its own. A policy's `info` has those of all copies
merged, and an env that the policy is tested on is held at them.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from afterwit.core.errors import Error, InputError, describe
from afterwit.core.state import saved_as
from afterwit.core.steps import Array
from afterwit.envs import normalisers
from afterwit.envs.adapters import adapted
from afterwit.envs.normalisers import OBSERVATION, REWARD, Named
from afterwit.envs.vectors.vector import Vector
from afterwit.maths.moments import Moments, Tensor

KEY, REWARD_KEY = "normalize_observation", "normalize_reward"  # In a policy's info.
_FIELDS = ("count", "mean", "var")
_SUMS = "discounted_rewards"


class Normalisation(NamedTuple):
    """What the wrappers do for a model."""

    moments: dict[str, Moments]  # By their names in `normalisers`. Empty without such wrappers.
    epsilon: float
    clip: Sequence[float] | None  # Of observations. None if outer wrappers do more than clip.

    @staticmethod
    def of(info: Mapping[str, Any]) -> "Normalisation":
        try:
            own = info.get(KEY) or {"keys": {}, "epsilon": 0, "clip": None}
            named = {OBSERVATION: own}
            if "keys" in own:
                named = {f"{OBSERVATION}/{key}": one for key, one in own["keys"].items()}
            if REWARD_KEY in info:
                named[REWARD] = info[REWARD_KEY]
            moments = {
                name: Moments(float(one["count"]), *np.array([one["mean"], one["var"]], "f8"))
                for name, one in named.items()
            }
            if not all(_is_finite(one) and np.all(one.variance >= 0) for one in moments.values()):
                raise ValueError("they must be finite, and no variance negative")
            clip = own["clip"] and np.array(own["clip"], np.float64).reshape(2).tolist()
            return Normalisation(moments, float(own["epsilon"]), clip)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"The model's {KEY} moments are damaged ({describe(error)})."
            ) from None

    def __call__(self, observation: Tensor, key: str | None = None) -> Tensor:
        """Normalises an observation, or what a Dict one has under `key`."""
        name = OBSERVATION if key is None else f"{OBSERVATION}/{key}"
        if name not in self.moments:
            return observation
        _, mean, variance = self.moments[name]
        return ((observation - mean) / np.sqrt(variance + self.epsilon)).clip(*self.clip or ())


@saved_as(arrays="")
class TrainingMoments:
    """Those of a run's training envs. Without such wrappers, it does nothing."""

    def __init__(self, vector: Vector, gather: Callable[[Any], list[Any]]) -> None:
        self._vector, self._gather = vector, gather
        self._settings: Any = next(filter(None, vector.apply(normalisers.settings)), {})
        self._has_any = any(vector.apply(normalisers.read))
        self._own: Named = {}  # Of each copy on this rank.
        self._sums: list[list[Array]] = []
        self.info: dict[str, Any] = {}  # For the policy.

    def merge(self) -> None:
        """Reads every copy's moments. All ranks must call it together."""
        if not self._has_any:
            return
        self._own = _joined(self._vector.apply(normalisers.read))
        self._sums = self._vector.apply(normalisers.discounted_rewards)
        pooled = {}
        for name, copies in _joined(self._gather(self._own)).items():
            if not (finite := list(filter(_is_finite, copies))):
                raise Error(
                    f"The moments of the wrapper that normalises the {name} are no longer finite, "
                    "because the env gave NaN or a huge number; clip it inside that wrapper."
                )
            count, mean, variance = functools.reduce(Moments.merged, finite)
            if count >= 1:  # Behaviour cloning never steps the envs.
                pooled[name] = {"mean": mean.tolist(), "var": variance.tolist(), "count": count}
        self.info = {REWARD_KEY: pooled.pop(REWARD)} if REWARD in pooled else {}
        if pooled:
            keys = {name.partition("/")[2]: one for name, one in pooled.items()}
            self.info[KEY] = pooled.get(OBSERVATION, {"keys": keys}) | self._settings

    def start_from(self, info: Mapping[str, Any]) -> None:
        """Gives every copy a model's moments, and an equal share of their count."""
        if saved := _fitted(info, self._vector.apply):
            self.merge()
            copies = _joined(self._gather(self._own))
            self._write(
                {n: [m._replace(rows=m.rows / len(copies[n]))] for n, (m,) in saved.items()}
            )

    @property
    def arrays(self) -> dict[str, Array]:
        arrays = {
            f"{name}/{copy}/{field}" if name != OBSERVATION else f"{copy}/{field}": np.array(values)
            for name, copies in self._own.items()
            for copy, moments in enumerate(copies)
            for field, values in zip(_FIELDS, moments, strict=True)
        }
        return arrays | ({_SUMS: np.array(self._sums)} if any(self._sums) else {})

    @arrays.setter
    def arrays(self, arrays: dict[str, Array]) -> None:
        if _SUMS in arrays:
            sums = [{"discounted_reward": list(one)} for one in arrays[_SUMS]]
            self._vector.apply(functools.partial(normalisers.restore, sums))
        moments: Named = {}
        for prefix in (key[: -len("0/count")] for key in arrays if f"/{key}".endswith("/0/count")):
            copies = moments[prefix[:-1] or OBSERVATION] = []
            while f"{prefix}{len(copies)}/count" in arrays:
                count, mean, variance = (arrays[f"{prefix}{len(copies)}/{n}"] for n in _FIELDS)
                copies.append(Moments(count.item(), mean, variance))
        self._write(moments)

    def held(self) -> contextlib.AbstractContextManager[None]:
        """Within it the moments stay as they are, so a replayed episode ends as it did."""
        return _held(self._vector, self._own)

    def _write(self, moments: Named) -> None:
        if moments:
            self._vector.apply(functools.partial(normalisers.write, moments))
        self.merge()


def held_at(info: Mapping[str, Any], vector: Vector) -> contextlib.AbstractContextManager[None]:
    """Within it the envs use a policy's moments, and afterwards their own again."""
    return _held(vector, _fitted(info, vector.apply))


def hold(info: Mapping[str, Any], env: Any) -> None:
    """Makes the env use a policy's moments from now on."""
    if saved := _fitted(info, lambda function: [function(adapted(env), 0)]):
        normalisers.hold(saved, adapted(env), 0)


def _fitted(info: Mapping[str, Any], apply: Callable[[Any], list[Named]]) -> Named:
    """A model's moments, for the wrappers that the envs have. It can do without the reward's."""
    if not (saved := Normalisation.of(info).moments):
        return {}
    own = _joined(apply(normalisers.read))
    for name in saved.keys() - {REWARD}:
        trained = f"The model was trained behind a wrapper that normalises the {name}"
        if name not in own:
            raise InputError(
                f"{trained}, and this env has no such wrapper; add NormalizeObservation or "
                "VecNormalize as in training."
            )
        if (shape := own[name][0].mean.shape) != saved[name].mean.shape:
            raise InputError(f"{trained}, of shape {saved[name].mean.shape}, not {shape}.")
    return {name: [moments] for name, moments in saved.items() if name in own}


@contextlib.contextmanager
def _held(vector: Vector, moments: Named) -> Iterator[None]:
    own = vector.apply(functools.partial(normalisers.hold, moments)) if moments else []
    try:
        yield
    finally:
        with contextlib.suppress(Error):  # A worker has died, which is being reported.
            if own:
                vector.apply(functools.partial(normalisers.restore, own))


def _joined(parts: Iterable[Named]) -> Named:
    joined: Named = {}
    for part in parts:
        for name, copies in part.items():
            joined.setdefault(name, []).extend(copies)
    return joined


def _is_finite(moments: Moments) -> bool:
    return all(np.isfinite(part).all() for part in moments)
