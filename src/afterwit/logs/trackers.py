"""Rows for TensorBoard, Weights & Biases and MLflow. The last two take their own variables."""

import contextlib
import importlib.util
import re
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import filelock

from afterwit.core.errors import InputError
from afterwit.core.files import write_whole

_PACKAGES = {"tensorboard": "tensorboardX", "wandb": "wandb", "mlflow": "mlflow"}


class Tracker(Protocol):
    def log(self, values: Mapping[str, float], steps: int) -> None: ...

    def close(self) -> None: ...


def require_formats(formats: Iterable[str]) -> None:
    for name in formats:
        if name in _PACKAGES and not importlib.util.find_spec(_PACKAGES[name]):
            raise InputError(
                f"{name} logs need an extra package; run: pip install {_PACKAGES[name]}"
            )


class TensorBoard:
    def __init__(self, folder: Path, params: Mapping[str, Any], steps: int) -> None:
        from tensorboardX import SummaryWriter

        self._writer = SummaryWriter(str(folder / "tb"), purge_step=steps and steps + 1)

    def log(self, values: Mapping[str, float], steps: int) -> None:
        for key, value in values.items():
            self._writer.add_scalar(key, value, steps)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class WeightsAndBiases:
    def __init__(self, folder: Path, params: Mapping[str, Any], steps: int) -> None:
        import wandb

        if not (saved := folder / "wandb-id.txt").exists():
            write_whole(saved, uuid.uuid4().hex.encode())
        self._run = wandb.init(
            dir=folder,
            id=saved.read_text().strip(),
            resume="allow",
            reinit="create_new",
            name=_name(folder, params),
            group=params.get("label") or None,
            config=dict(params),
            # It would take over the progress bar's stream, and send the command line and its paths.
            settings=wandb.Settings(console="off", x_disable_meta=True, disable_git=True),
        )
        # Its own step may never go back, as that of a resumed run can.
        self._run.define_metric("*", step_metric="total/steps")

    def log(self, values: Mapping[str, float], steps: int) -> None:
        self._run.log({**values, "total/steps": steps})

    def close(self) -> None:
        self._run.finish()


class MLflow:
    def __init__(self, folder: Path, params: Mapping[str, Any], steps: int) -> None:
        import mlflow

        # Runs that start together would each create the store's tables, and its experiment.
        kind, _, file = unquote(mlflow.get_tracking_uri()).partition(":///")
        is_file = kind.startswith("sqlite")
        with filelock.FileLock(f"{file}.lock") if is_file else contextlib.nullcontext():
            self._client = client = mlflow.MlflowClient()
            if (saved := folder / "mlflow-id.txt").exists():
                self._id = saved.read_text().strip()
                client.set_tag(self._id, "changes", str(params.get("changes", [])))
            else:
                tags = {"mlflow.source.name": "afterwit"}  # In place of the script's path.
                # Unlike the client, this follows MLFLOW_EXPERIMENT_NAME and set_experiment.
                with mlflow.start_run(
                    run_name=_name(folder, params), nested=True, tags=tags
                ) as run:
                    self._id = run.info.run_id
                    mlflow.log_params(dict(params))
                write_whole(saved, self._id.encode())
            client.update_run(self._id, "RUNNING")

    def log(self, values: Mapping[str, float], steps: int) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        names = (re.sub(r"[^\w ./-]", "_", key) for key in values)  # It takes no other signs.
        pairs = zip(names, values.values(), strict=True)
        self._client.log_batch(self._id, [Metric(key, v, now, steps) for key, v in pairs])

    def close(self) -> None:
        self._client.set_terminated(self._id)


TRACKERS: dict[str, Callable[..., Tracker]] = {
    "tensorboard": TensorBoard,
    "wandb": WeightsAndBiases,
    "mlflow": MLflow,
}


def _name(folder: Path, params: Mapping[str, Any]) -> str:
    label = params.get("label")
    return f"{label}-{params['seed']}" if label else folder.resolve().name
