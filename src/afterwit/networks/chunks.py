"""A head that gives the next few actions at once, by flow matching (Lipman et al., 2210.02747).

Noise flows to one of the ways that the data goes on from here, and not to their average. The
chunk is then executed step by step, so the policy keeps to the way that it has chosen.
"""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from afterwit.core.rules import CONTINUOUS
from afterwit.core.settings import setting
from afterwit.core.steps import Array
from afterwit.maths.arrays import may_hold
from afterwit.maths.moments import Tensor
from afterwit.networks.layers import Layers, Xavier, hard_swish, rms_norm

Flow = Callable[[Tensor, Tensor], Tensor]  # From features and noise to a chunk.
USUAL_LENGTH = 8
# Where Euler's steps start. They close in on 1, so that ways which lie near each other stay apart.
TIMES = np.array([0, 0.3, 0.5, 0.7, 0.85], "f4")
_WIDTH, _LAYERS = 256, 3
_STALENESS = 4  # The error that a plan may gain, in units of the hidden intention's.
# The features are remembered by so many random sums. If these change less, nothing has happened.
_SUMS, _LEAST_CHANGE = 4, 0.05


@dataclasses.dataclass(frozen=True)
class ChunkSettings:
    """Network"""

    chunk: int | None = setting(
        None,
        "Actions that the policy chooses at once, by flow matching; with 1 it regresses a single "
        "action. Auto fits it to the data, up to 8.",
        least=1,
        most=100,
        needs=[CONTINUOUS],
        fixed=True,
        before=1,
        main=True,
    )


@dataclasses.dataclass(frozen=True)
class Chunks:
    """A chunk is [row, length * action_width]."""

    length: int
    executed: int  # Of its actions, before the next chunk is chosen.
    action_width: int

    def __post_init__(self) -> None:
        if not 1 <= self.executed <= self.length <= 100:
            raise ValueError(f"{self.executed} of a chunk's {self.length} actions are executed")

    @property
    def width(self) -> int:
        return self.length * self.action_width

    @property
    def draws(self) -> int:
        """That `errors` takes for each row: the noise, and lots for the time."""
        return self.width + len(TIMES)

    @property
    def plan_width(self) -> int:
        """A plan is the chunk's rest, a 1 for each action left in it, and what `_stalls` keeps."""
        return 0 if self.executed == 1 else self.width + self.executed + 1 + _SUMS

    def context(self, layers: Layers, features: Tensor) -> Tensor:
        """The observation's part of the first layer, which all steps of the flow share."""
        return layers.dense("chunk_context", features, _WIDTH, Xavier())

    def end(self, layers: Layers, context: Tensor, x: Tensor, when: Tensor) -> Tensor:
        """Where the straight path through `x` ends. `when` is one-hot over `TIMES`."""
        xp, time = context.__array_namespace__(), when @ TIMES[:, None]
        # At time 0 it is pure noise, and the end is the mean of all ways.
        inputs = xp.concatenate([x * (1 - when[:, :1]), when], axis=-1)
        hidden = context + layers.dense("chunk_input", inputs, _WIDTH, Xavier())
        for index in range(1, _LAYERS):
            hidden = hidden + layers.dense(f"chunk_dense{index}", _active(hidden), _WIDTH, Xavier())
        rest = layers.dense("chunk_output", _active(hidden), self.width, Xavier(0.1))
        return time * x + (1 - time) * rest

    def errors(self, layers: Layers, features: Tensor, chunk: Tensor, draws: Tensor) -> Tensor:
        """Of the velocity, squared. `draws` are standard normal, as [row, `draws`]."""
        noise, lots = draws[:, : self.width], draws[:, self.width :]
        when = (lots.argmax(axis=-1)[:, None] == np.arange(len(TIMES))).astype("f4")
        time = when @ TIMES[:, None]
        x = time * chunk + (1 - time) * noise
        end = self.end(layers, self.context(layers, features), x, when)
        return ((end - chunk) / (1 - time)) ** 2

    def mean(self, layers: Layers, features: Tensor) -> Tensor:
        rows, context = len(features), self.context(layers, features)
        start = np.tile(TIMES == 0, (rows, 1)).astype("f4")
        return self.end(layers, context, np.zeros((rows, self.width), "f4"), start)

    def worth_executing(self, misses: Array) -> int:
        """From `mean`'s errors on consecutive held-out steps.

        What an error has in common with the next step's is what the demonstrator meant and the
        observation does not show. Only that gains from a plan, which grows stale at a cost.
        """
        misses = misses.reshape(len(misses), self.length, -1)
        meant = (misses[1:, 0] * misses[:-1, 0]).sum() / max(1, len(misses) - 1)
        errors = (misses**2).sum(axis=-1).mean(axis=0)
        return max(1, int(np.cumprod(errors - errors[0] <= _STALENESS * meant).sum()))

    def flow(self, layers: Layers, features: Tensor, noise: Tensor) -> Tensor:
        context, x = self.context(layers, features), noise
        for time, later in itertools.pairwise([*TIMES, 1]):
            end = self.end(layers, context, x, np.tile(time == TIMES, (len(x), 1)).astype("f4"))
            x = x + (end - x) * np.float32((later - time) / (1 - time))
        return x

    def next_action(
        self,
        plan: Tensor,
        observe: Callable[[], Tensor],
        flow: Flow,
        rng: np.random.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        """And the plan after it. A plan of zeros is due. `observe` gives the features.

        Without `rng` the flow starts from no noise, which leads to a likely chunk. A policy that
        has learned a pause would then stay in it, so while it stalls, it tries other chunks.
        """
        xp, width, step = plan.__array_namespace__(), self.width, self.action_width
        drawn = rng and rng.standard_normal((len(plan), width), "f")
        if not self.plan_width:
            return flow(observe(), drawn if rng else xp.zeros((len(plan), width), "f4"))[
                :, :step
            ], plan
        is_due, end = plan[:, width : width + 1] == 0, width + self.executed
        if may_hold(is_due):
            kept = _stalls(features := observe(), plan[:, end:])
            turns = np.random.default_rng(0).uniform(1, 2 * np.pi - 1, width).astype("f4")
            chunk = flow(features, drawn if rng else 2**0.5 * xp.sin((kept[:, :1] - 1) * turns))
            new = [chunk, xp.ones_like(plan[:, width:end]), kept]
            plan = xp.where(is_due, xp.concatenate(new, axis=-1), plan)
        none = xp.zeros_like(plan[:, :step])
        rest = [plan[:, step:width], none, plan[:, width + 1 : end], none[:, :1], plan[:, end:]]
        return plan[:, :step], xp.concatenate(rest, axis=-1)


def _stalls(features: Tensor, kept: Tensor) -> Tensor:
    """How many chunks in a row have started from features like these, and their sums."""
    xp, width = features.__array_namespace__(), features.shape[1]
    sums = features @ np.random.default_rng(0).normal(0, width**-0.5, (width, _SUMS)).astype("f4")
    is_same = abs(sums - kept[:, 1:]).max(axis=-1, keepdims=True) < _LEAST_CHANGE
    return xp.concatenate([1 + kept[:, :1] * is_same, sums], axis=-1)


def _active(x: Tensor) -> Tensor:
    return hard_swish(rms_norm(x))
