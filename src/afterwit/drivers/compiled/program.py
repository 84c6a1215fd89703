"""Compiling a cycle for the machine's devices, and running it for one seed or for several."""

import copy
import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from afterwit.core.errors import InputError, describe
from afterwit.core.memory import require_memory
from afterwit.drivers.driver import in_32_bits
from afterwit.maths.loops import scan_up_to
from afterwit.maths.moments import Tensor
from afterwit.networks import compiling
from afterwit.networks.runtime import devices as devices

MOST_CYCLES = 16  # Between two looks at the clock and at requests to stop.
_STEPS_IN_A_CALL = 2**15  # Enough to hide its overhead. Its reports always take room for so many.
Shard = Callable[[Any, int], Any]  # Shares an axis of a tree out over the devices.


class Plan(NamedTuple):
    """What a cycle is to do. It follows from the settings, and is the same for every seed."""

    cycle: Tensor
    length: Tensor  # Steps of each env.
    progress: Tensor
    learning_rate: Tensor
    updates: Tensor  # Those that came before.
    due: Tensor
    is_warming_up: Tensor
    epsilon: Tensor


class Cycle(Protocol):
    def __call__(self, state: Any, storage: Any, plan: Plan, shard: Shard) -> tuple[Any, Any, Any]:
        """The next state and storage, and a report for the host."""


def memory_of(device: Any) -> int | None:
    """The bytes that JAX may take, or None if the device uses the host's."""
    return (device.memory_stats() or {}).get("bytes_limit")


class Program:
    def __init__(self, cycle: Cycle, steps: int) -> None:
        """A cycle has `steps`. The devices share out the envs and batches, or else any seeds."""
        self._size = min(max(_STEPS_IN_A_CALL // steps, 1), MOST_CYCLES)  # The cycles of a call.
        self._cycle, self._mesh = cycle, Mesh(np.array(devices()), ("devices",))
        self.seeds: int | None = None
        self._compiled: Any = None
        self._preparing = threading.Lock()  # Several seeds' threads may share the program.
        self._storages: Any = None  # Those of all the seeds, stacked.

    def for_seeds(self, seeds: int) -> "Program":
        """One that runs so many as a batch."""
        program = copy.copy(self)
        program.seeds = seeds
        return program

    def prepare(self, state: Any, storage: Any, plan: Plan) -> None:
        """Ahead of time, so that no new shape or type recompiles unnoticed."""
        if self._compiled:
            return
        whole = place = self._sharding(None)
        cycles: Any = functools.partial(self._cycles, shard=self._shard)
        if self.seeds:
            cycles = functools.partial(self._cycles, shard=lambda tree, _: tree)
            cycles = jax.vmap(cycles, (0, 0, None))
            place = self._sharding(self.seeds)
        layout: dict[str, Any] = {"in_shardings": (place, place, whole), "out_shardings": place}
        try:
            arguments = state, storage, self._call([plan])
            lowered = jax.jit(cycles, donate_argnums=1, **layout).lower(*arguments)
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"JAX could not trace the learner's act() or update() ({describe(error)}); "
                "write them with jax.numpy, or set driver to host."
            ) from error
        self._place = place
        # The options for convolutions also suit the small products of an on-policy update.
        replays = bool(jax.tree.leaves(storage))
        options = compiling.options(convolves=not replays, wide_vectors=True, is_large=replays)
        self._require_room(compiled := lowered.compile(options))
        self._compiled = compiled

    def run(self, state: Any, storage: Any, plans: Sequence[Plan]) -> tuple[Any, Any, list[Any]]:
        """Queues all the cycles, and then waits once, for their reports."""
        with self._preparing:
            self.prepare(state, storage, plans[0])
        (state, storage), reports = jax.device_put((state, storage), self._place), []
        for first in range(0, len(plans), self._size):
            call = self._call(plans[first : first + self._size])
            state, storage, report = self._compiled(state, storage, call)
            reports.append(report)
        seeds = (slice(None),) * bool(self.seeds)
        each = [
            jax.tree.map(operator.itemgetter((*seeds, index)), report)
            for report in jax.device_get(reports)
            for index in range(self._size)
        ]
        return state, storage, each[: len(plans)]

    def run_seeds(self, runs: Sequence[Any], plans: Sequence[Plan]) -> list[Any]:
        """For each (state, storage), what `run` would give, but with a row's number as storage.

        The storages are stacked once, on the host, and from then on are updated where they lie.
        Copies of a state stand in for ended seeds.
        """
        assert self.seeds
        is_first = self._storages is None
        states = {n if is_first else row: state for n, (state, row) in enumerate(runs)}
        state = _stacked([states.get(row, runs[0][0]) for row in range(self.seeds)])
        if is_first:
            storages = [storage for _, storage in runs]
            self.prepare(state, jax.eval_shape(_stacked, storages), plans[0])
            self._storages = jax.tree.map(lambda *each: np.stack(each), *storages)
        state, self._storages, reports = self.run(state, self._storages, plans)
        after = _unstacked(state)
        return [(after[n], n, jax.tree.map(operator.itemgetter(n), reports)) for n in states]

    def _call(self, plans: Sequence[Plan]) -> Any:
        """The plans as arrays of a call's size, and how many of them count."""
        columns = (np.resize(column, self._size) for column in zip(*plans, strict=True))
        return in_32_bits((Plan._make(columns), len(plans)))

    def _cycles(self, state: Any, storage: Any, call: Any, shard: Shard) -> Any:
        def cycle(index: Tensor, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            plan = Plan._make(column[index] for column in call[0])
            state, storage, report = self._cycle(*carry, plan, shard)
            return (state, storage), report

        after, reports = scan_up_to(cycle, (state, storage), call[1], self._size)
        return *after, reports

    def _require_room(self, compiled: Any) -> None:
        if not (use := compiled.memory_analysis()):
            return
        needed = use.argument_size_in_bytes + use.temp_size_in_bytes
        needed += use.output_size_in_bytes - use.alias_size_in_bytes  # On each device.
        if not (limit := memory_of(device := self._mesh.devices[0])):
            require_memory("The compiled run", needed * self._mesh.size)
        elif needed > limit:
            raise InputError(
                f"The run needs {needed / 1e9:.1f} GB on {device}, which has {limit / 1e9:.1f} GB; "
                "lower buffer_size, num_envs or the number of seeds."
            )

    def _shard(self, tree: Any, axis: int) -> Any:
        def shard(values: Tensor) -> Tensor:
            sharding = self._sharding(values.shape[axis], axis)
            return jax.lax.with_sharding_constraint(values, sharding)  # type: ignore[no-untyped-call]

        return jax.tree.map(shard, tree) if self._mesh.size > 1 else tree

    def _sharding(self, length: int | None, axis: int = 0) -> NamedSharding:
        """Every device holds the whole unless they can share out an axis of this length."""
        axes = () if length is None or length % self._mesh.size else (*[None] * axis, "devices")
        return NamedSharding(self._mesh, PartitionSpec(*axes))  # type: ignore[no-untyped-call]


@jax.jit
def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *each: jnp.stack(each), *trees)


@jax.jit
def _unstacked(tree: Any) -> list[Any]:
    count = len(jax.tree.leaves(tree)[0])
    return [jax.tree.map(lambda values, row=row: values[row], tree) for row in range(count)]
