"""MuJoCo's physics inside JAX: on MJX's Warp back end on an NVIDIA GPU, and else on its JAX one."""

from typing import Any

import jax
import mujoco

from afterwit.core.errors import unknown
from afterwit.jax_envs.make import needing_extra
from afterwit.maths.moments import Tensor
from afterwit.networks import runtime

_BACKENDS = ("auto", "jax", "warp")


class Physics:
    """Steps one copy of a model from its joints' positions and speeds, and keeps nothing else.

    Warp's data has parts that all copies share, so it could not be reset for one copy alone.

    Args:
        model: Its actuators must have no state of their own. Give its solver enough iterations to
            converge, or the two back ends disagree.
        substeps: MuJoCo's steps for each of ours.
        contacts: The most that one copy can have at once.
        backend: "warp", "jax", or "auto" to choose by the device.
    """

    def __init__(
        self, model: mujoco.MjModel, substeps: int, contacts: int, backend: str = "auto"
    ) -> None:
        if backend not in _BACKENDS:
            raise unknown("backend", backend, _BACKENDS)
        device = runtime.devices()[0]  # MJX by itself takes JAX's first.
        if backend == "auto":
            backend = "warp" if "cuda" in device.client.platform_version.lower() else "jax"
        if backend == "warp":
            needing_extra("warp", "'mujoco-mjx[warp]'")
        self._mjx = needing_extra("mujoco.mjx", "'mujoco-mjx[warp]'")
        self._source, self._model = model, self._mjx.put_model(model, device, backend)
        self._device = device
        self.backend, self._substeps, self._contacts = backend, substeps, contacts
        self._step_all = _as_one_batch(self._step_batch)

    def step(self, qpos: Tensor, qvel: Tensor, ctrl: Tensor) -> tuple[Tensor, Tensor]:
        """The next `qpos` and `qvel`."""
        qpos, qvel = self._step_all(qpos[None], qvel[None], ctrl[None])
        return qpos[0], qvel[0]

    def _step_batch(self, qpos: Tensor, qvel: Tensor, ctrl: Tensor) -> Any:
        # Warp has one list of contacts for all copies, and drops those that it has no room for.
        room = {"naconmax": self._contacts * len(qpos)} if self.backend == "warp" else {}
        with jax.ensure_compile_time_eval():
            blank = self._mjx.make_data(self._source, self._device, self.backend, **room)

        def substep(qpos: Tensor, qvel: Tensor, ctrl: Tensor) -> tuple[Tensor, Tensor]:
            data = self._mjx.step(self._model, blank.replace(qpos=qpos, qvel=qvel, ctrl=ctrl))
            return data.qpos, data.qvel

        return jax.lax.fori_loop(
            0, self._substeps, lambda _, now: jax.vmap(substep)(now[0], now[1], ctrl), (qpos, qvel)
        )


def _as_one_batch(function: Any) -> Any:
    """Under any `vmap`, a function of arrays with a leading axis gets all rows in that one axis."""
    merged = jax.custom_batching.custom_vmap(function)

    @merged.def_vmap
    def merge(size: int, is_batched: list[bool], *arrays: Tensor) -> Any:
        pairs = zip(arrays, is_batched, strict=True)
        full = (rows if has_axis else rows[None].repeat(size, 0) for rows, has_axis in pairs)
        results = merged(*(rows.reshape(-1, *rows.shape[2:]) for rows in full))
        parted = jax.tree.map(lambda rows: rows.reshape(size, -1, *rows.shape[1:]), results)
        return parted, jax.tree.map(lambda _: True, results)

    return merged
