"""The running moments of Gymnasium's NormalizeObservation, which belong with the model.

In training, each copy of the env updates its own. A policy's `info` has those of all copies
merged, and an env that the policy is tested on is held at them.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from afterwit.core.errors import Error, InputError, describe
from afterwit.core.state import saved_as
from afterwit.core.steps import Array
from afterwit.envs.make import AnyEnv
from afterwit.envs.vectors import normalising_wrapper
from afterwit.envs.vectors.vector import Vector
from afterwit.maths.moments import Moments, Tensor

KEY = "normalize_observation"  # In a policy's info.


class Normalisation(NamedTuple):
    """What the wrapper does for a model."""

    moments: Moments
    epsilon: float
    clip: Sequence[float] | None  # What outer wrappers clip to. None if they do more than that.

    @staticmethod
    def of(info: Mapping[str, Any]) -> "Normalisation | None":
        if (saved := info.get(KEY)) is None:
            return None
        try:
            mean, variance = np.array([saved["mean"], saved["var"]], np.float64)
            moments = Moments(float(saved["count"]), mean, variance)
            if not _is_finite(moments) or (variance < 0).any():
                raise ValueError("they must be finite, and no variance negative")
            clip = saved["clip"] and np.array(saved["clip"], np.float64).reshape(2).tolist()
            return Normalisation(moments, float(saved["epsilon"]), clip)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"The model's {KEY} moments are damaged ({describe(error)})."
            ) from None

    def __call__(self, observation: Tensor) -> Tensor:
        _, mean, variance = self.moments
        return ((observation - mean) / np.sqrt(variance + self.epsilon)).clip(*self.clip or ())


@saved_as(arrays="")
class TrainingMoments:
    """Those of a run's training envs. Without the wrapper, it does nothing."""

    def __init__(self, vector: Vector, gather: Callable[[Any], list[Any]]) -> None:
        self._vector, self._gather = vector, gather
        self._settings = next(filter(None, vector.apply(normalising_wrapper.settings)), None)
        self._own: list[Moments] = []  # Of each copy on this rank.
        self.info: dict[str, Any] = {}  # For the policy.

    def merge(self) -> None:
        """Reads every copy's moments. All ranks must call it together."""
        if not self._settings:
            return
        self._own = [
            moments for copies in self._vector.apply(normalising_wrapper.read) for moments in copies
        ]
        finite = [one for theirs in self._gather(self._own) for one in theirs if _is_finite(one)]
        if not finite:
            raise Error(
                "The moments of NormalizeObservation are no longer finite, because the env gave "
                "NaN or a huge observation; clip observations inside that wrapper."
            )
        count, mean, variance = functools.reduce(Moments.merged, finite)
        if count >= 1:  # Behaviour cloning never steps the envs.
            moments = {"mean": mean.tolist(), "var": variance.tolist(), "count": count}
            self.info = {KEY: moments | self._settings}

    def start_from(self, info: Mapping[str, Any]) -> None:
        """Gives every copy a model's moments, and an equal share of their count."""
        if saved := _fitted(Normalisation.of(info), self._vector):
            self.merge()
            copies = sum(self._gather(len(self._own)))
            self._write([saved._replace(rows=saved.rows / copies)] * len(self._own))

    @property
    def arrays(self) -> dict[str, Array]:
        return {
            f"{copy}/{name}": np.asarray(values)
            for copy, moments in enumerate(self._own)
            for name, values in zip(("count", "mean", "var"), moments, strict=True)
        }

    @arrays.setter
    def arrays(self, arrays: dict[str, Array]) -> None:
        self._write(
            [
                Moments(
                    arrays[f"{copy}/count"].item(), arrays[f"{copy}/mean"], arrays[f"{copy}/var"]
                )
                for copy in range(len(arrays) // 3)
            ]
        )

    def held(self) -> contextlib.AbstractContextManager[None]:
        """Within it the moments stay as they are, so a replayed episode ends as it did."""
        return _held(self._vector, self._own)

    def _write(self, moments: Sequence[Moments]) -> None:
        if moments:
            self._vector.apply(functools.partial(normalising_wrapper.write, moments))
        self.merge()


def held_at(info: Mapping[str, Any], vector: Vector) -> contextlib.AbstractContextManager[None]:
    """Within it the envs use a policy's moments, and afterwards their own again."""
    saved = _fitted(Normalisation.of(info), vector)
    return _held(vector, [saved] if saved else [])


def hold(info: Mapping[str, Any], env: AnyEnv) -> None:
    """Makes the env use a policy's moments from now on."""
    if saved := Normalisation.of(info):
        normalising_wrapper.hold([saved.moments], env, 0)


def _fitted(saved: Normalisation | None, vector: Vector) -> Moments | None:
    if saved is None:
        return None
    shapes = {one.mean.shape for copies in vector.apply(normalising_wrapper.read) for one in copies}
    if not shapes:
        warnings.warn(
            "The model was trained behind NormalizeObservation, and this env has no such wrapper.",
            stacklevel=1,
        )
    elif shapes != {shape := saved.moments.mean.shape}:
        raise InputError(
            f"The model was trained behind NormalizeObservation of shape {shape}, "
            f"but the env's has shape {min(shapes - {shape})}."
        )
    return saved.moments if shapes else None


@contextlib.contextmanager
def _held(vector: Vector, moments: Sequence[Moments]) -> Iterator[None]:
    if not moments:
        yield
        return
    vector.apply(functools.partial(normalising_wrapper.hold, moments))
    try:
        yield
    finally:
        with contextlib.suppress(Error):  # A worker has died, which is being reported.
            vector.apply(normalising_wrapper.release)


def _is_finite(moments: Moments) -> bool:
    return all(np.isfinite(part).all() for part in moments)
