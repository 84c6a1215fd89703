"""Rows for TensorBoard, Weights & Biases and MLflow. The last two take their own variables."""

import contextlib
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from afterwit.core.errors import require_packages
from afterwit.core.files import write_whole

# A tracker is a context manager. It yields a function that takes values and their step.
Log = Callable[[Mapping[str, float], int], None]
_PACKAGES = {"tensorboard": "tensorboardX", "wandb": "wandb", "mlflow": "mlflow"}


def require_formats(formats: Iterable[str]) -> None:
    for name in formats:
        if name in _PACKAGES:
            require_packages(f"The log format {name}", _PACKAGES[name])


@contextlib.contextmanager
def _tensorboard(folder: Path, params: Mapping[str, Any], steps: int) -> Iterator[Log]:
    from tensorboardX import SummaryWriter

    def log(values: Mapping[str, float], steps: int) -> None:
        for key, value in values.items():
            writer.add_scalar(key, value, steps)
        writer.flush()

    with SummaryWriter(str(folder / "tb"), purge_step=steps and steps + 1) as writer:
        yield log


@contextlib.contextmanager
def _wandb(folder: Path, params: Mapping[str, Any], steps: int) -> Iterator[Log]:
    import wandb

    if not (saved := folder / "wandb-id.txt").exists():
        write_whole(saved, uuid.uuid4().hex.encode())
    with wandb.init(
        dir=folder,
        id=saved.read_text().strip(),
        resume="allow",
        reinit="create_new",
        name=_name(folder, params),
        group=params.get("label") or None,
        config=dict(params),
        # It would take over the progress bar's stream, and send the command line, and the script
        # with its path and any secret that is written in it.
        settings=wandb.Settings(
            console="off",
            x_disable_meta=True,
            disable_git=True,
            save_code=False,
            program="afterwit",
        ),
    ) as run:
        # Its own step may never go back, as that of a resumed run can.
        run.define_metric("*", step_metric="total/steps")
        yield lambda values, steps: run.log({**values, "total/steps": steps})


@contextlib.contextmanager
def _mlflow(folder: Path, params: Mapping[str, Any], steps: int) -> Iterator[Log]:
    import filelock
    import mlflow
    from mlflow.entities import Metric

    def log(values: Mapping[str, float], steps: int) -> None:
        now = round(1000 * time.time())
        named = {re.sub(r"[^\w ./-]", "_", k): v for k, v in values.items()}  # Or it is refused.
        client.log_batch(run_id, [Metric(key, value, now, steps) for key, value in named.items()])

    # Runs that start together would each create the store's tables, and its experiment.
    kind, _, file = unquote(mlflow.get_tracking_uri()).partition(":///")
    is_file = kind.startswith("sqlite")
    with filelock.FileLock(f"{file}.lock") if is_file else contextlib.nullcontext():
        client = mlflow.MlflowClient()
        if (saved := folder / "mlflow-id.txt").exists():
            run_id = saved.read_text().strip()
            client.set_tag(run_id, "changes", str(params.get("changes", [])))
        else:
            tags = {"mlflow.source.name": "afterwit"}  # In place of the script's path.
            # Unlike the client, this follows MLFLOW_EXPERIMENT_NAME and set_experiment.
            with mlflow.start_run(run_name=_name(folder, params), nested=True, tags=tags) as run:
                mlflow.log_params(dict(params))
            write_whole(saved, (run_id := run.info.run_id).encode())
        client.update_run(run_id, "RUNNING")
    yield log
    client.set_terminated(run_id)


TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb, "mlflow": _mlflow}


def _name(folder: Path, params: Mapping[str, Any]) -> str:
    label = params.get("label")
    return f"{label}-{params['seed']}" if label else folder.resolve().name
