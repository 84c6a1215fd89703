"""Compiling a cycle for the machine's devices, and running it for one seed or for several."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from afterwit.core.errors import InputError, describe
from afterwit.maths.moments import Tensor
from afterwit.networks import compiling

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


def devices() -> list[Any]:
    """All that are of the run's kind."""
    chosen = jax.config.values["jax_default_device"]
    return list(jax.local_devices(backend=getattr(chosen, "platform", chosen)))


class Program:
    def __init__(self, cycle: Cycle, seeds: int | None = None) -> None:
        """The devices share out the envs and batches, or else the `seeds` that run as one batch."""
        self._cycle, self.seeds, self._mesh = cycle, seeds, Mesh(np.array(devices()), ("devices",))
        self._compiled: Any = None

    def prepare(self, state: Any, storage: Any, plan: Plan) -> None:
        """Ahead of time, so that no new shape or type recompiles unnoticed."""
        if self._compiled:
            return
        whole = place = self._sharding(None)
        cycle = functools.partial(self._cycle, shard=self._shard)
        if self.seeds:
            cycle = functools.partial(self._cycle, shard=lambda tree, _: tree)
            cycle = jax.vmap(cycle, (0, 0, None))
            place = self._sharding(self.seeds)
        layout: dict[str, Any] = {"in_shardings": (place, place, whole), "out_shardings": place}
        try:
            lowered = jax.jit(cycle, donate_argnums=1, **layout).lower(state, storage, plan)
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"JAX could not trace the learner's act() or update() ({describe(error)}); "
                "write them with jax.numpy, or set driver to host."
            ) from error
        self._place = place
        # The options for convolutions also suit the small products of an on-policy update.
        options = compiling.options(convolves=not jax.tree.leaves(storage), wide_vectors=True)
        self._compiled = lowered.compile(options)

    def run(self, state: Any, storage: Any, plans: Sequence[Plan]) -> tuple[Any, Any, list[Any]]:
        """Queues all the cycles, and then waits once, for their reports."""
        self.prepare(state, storage, plans[0])
        (state, storage), reports = jax.device_put((state, storage), self._place), []
        for plan in plans:
            state, storage, report = self._compiled(state, storage, plan)
            reports.append(report)
        return state, storage, jax.device_get(reports)

    def run_seeds(self, runs: Sequence[Any], plans: Sequence[Plan]) -> list[Any]:
        """For each (state, storage), what `run` would give. Copies stand in for ended seeds."""
        assert self.seeds
        state, storage = _stacked([*runs, *[runs[0]] * (self.seeds - len(runs))])
        *stacked, reports = self.run(state, storage, plans)
        return [
            (*own, jax.tree.map(lambda values, seed=seed: values[seed], reports))
            for seed, own in enumerate(_unstacked(stacked)[: len(runs)])
        ]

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
