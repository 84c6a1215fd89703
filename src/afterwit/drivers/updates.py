"""Many off-policy updates in one compiled call, so that Python's overhead is paid once."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from afterwit.additions.first_policy import FirstPolicy
from afterwit.algorithms.learner import Context, Learner, Metrics
from afterwit.core.errors import InputError
from afterwit.core.state import saved_as
from afterwit.core.steps import Batch
from afterwit.maths.lazy import jax, jnp
from afterwit.maths.loops import scan_up_to
from afterwit.maths.moments import Moments, Tensor
from afterwit.networks import compiling
from afterwit.networks.layers import Weights

_ON_A_CPU = 20  # Enough to hide Python's overhead, few enough for the batches to stay cached.
_MOST_ON_A_GPU = 1000  # There, a cycle's batches go over in one transfer.


@saved_as(_first_policy="")
class CompiledUpdates:
    def __init__(self, learner: Learner, per_cycle: float, moments_from: str) -> None:
        self._learner, self._moments_from = learner, moments_from
        self._preprocessor = learner.network.preprocessor
        self._function: Future[Any] | None = None
        self._imitates = False
        self._first_policy: dict[str, Tensor] = {}  # The leaves of its weights, by their number.
        self.size = min(math.ceil(per_cycle), _MOST_ON_A_GPU)  # The batches that a call takes.
        if compiling.on_cpu():  # There, a convolution's gradient is very slow inside a loop.
            self.size = 1 if self._preprocessor.may_convolve else _ON_A_CPU

    def stay_near(self, weights: Weights) -> None:
        """For a policy that came without values. Its normaliser then stays as it is, too."""
        self._first_policy = {str(n): leaf for n, leaf in enumerate(jax.tree.leaves(weights))}

    @property
    def moments_from(self) -> str | None:
        return None if self._first_policy else self._moments_from

    def has_program(self, imitates: bool) -> bool:
        """A run needs another one from its first takeover on."""
        return self._function is not None and imitates == self._imitates

    def start_compiling(
        self, state: Any, moments: Moments, blank: Batch, context: Context, imitates: bool = False
    ) -> None:
        """Beside the first steps, and ahead of time, so that no new shape recompiles unnoticed."""
        self._imitates = imitates
        options = compiling.options(wide_vectors=True, convolves=self._preprocessor.may_convolve)
        arguments = state, _in_float32(moments), blank, np.int32(0), context
        background = ThreadPoolExecutor(1, "afterwit-compile")
        compiled = compiling.Compiled(self.run, self._learner.settings, options)
        self._function = background.submit(compiled.ahead_of_time, *arguments)
        background.shutdown(wait=False)

    def wait(self) -> None:
        assert self._function is not None
        self._function.result()

    def __call__(
        self, state: Any, moments: Moments, batches: Batch, count: int, context: Context
    ) -> tuple[Any, Moments, Metrics]:
        assert self._function is not None, "a cycle starts with explorer()"
        arguments = state, _in_float32(moments), batches, np.int32(count), context
        state, updated, reports = self._function.result()(*arguments)
        return state, updated if self.moments_from == "batches" else moments, reports

    def run(
        self, state: Any, moments: Moments, batches: Batch, count: Tensor, context: Context
    ) -> tuple[Any, Moments, Metrics]:
        """Updates on the first `count` of `batches`. Each metric has a row for each batch."""
        learner, preprocessor = self._learner, self._preprocessor
        if self.moments_from == "batches":
            seen = preprocessor.stacked_features(batches.observation).vector
            moments = learner.allreduce.updated(moments, preprocessor.split_frames(seen))
        state, scales = learner.observe(state, batches), preprocessor.scales(moments)

        def update(index: Tensor, state: Any) -> tuple[Any, Metrics]:
            batch: Batch = jax.tree.map(lambda values: values[index], batches)
            now, then = (
                preprocessor.normalise(preprocessor.stacked_features(seen), scales)
                for seen in (batch.observation, batch.next_observation)
            )
            reward = batch.reward / context.scale.unit
            batch = batch._replace(observation=now, next_observation=then, reward=reward)
            counted = context._replace(updates=context.updates + index)
            state, metrics = self._learner_at(state, counted.updates).update(state, batch, counted)
            if batch.weight is None:
                metrics.pop("td_errors", None)
            elif "td_errors" not in metrics:
                raise InputError("prioritised_replay needs td_errors among the learner's metrics.")
            means = {n: jnp.asarray(v, "f4").mean() for n, v in metrics.items() if n != "td_errors"}
            return state, metrics | means

        state, reports = scan_up_to(update, state, count, len(batches.reward))
        return state, moments, reports

    def _learner_at(self, state: Any, updates: Tensor) -> Learner:
        learner, first = self._learner, self._first_policy
        if not first:
            return learner
        leaves = [first[str(n)] for n in range(len(first))]
        weights = jax.tree.unflatten(jax.tree.structure(state.weights), leaves)
        losses = *learner._extra_losses, FirstPolicy(weights, updates)
        return learner.bind(
            learner.settings, learner.network, learner.allreduce, _extra_losses=losses
        )


def _in_float32(moments: Moments) -> Moments:
    return Moments(*(part if part.dtype == "f4" else part.astype("f4") for part in moments))
