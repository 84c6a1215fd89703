"""robomimic's BC-RNN (Mandlekar et al., arXiv 2108.03298) as a peer of bc, and loading speed.

pip install torch torchvision termcolor tqdm && pip install --no-deps robomimic==0.3.0
"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.data import layouts
from afterwit.envs.names import leaves
from benchmarks.measures import data
from benchmarks.tasks import Task

_WINDOW, _BATCH, _FIRST_SEED = 10, 100, 2**31


def bc_rnn(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """It has the paper's LSTM and mixture head. Only its updates count against `cpu_seconds`.

    Options:
        hidden, learning_rate: The paper's are 400 and 1e-4, for 200,000 updates.
    """
    import h5py
    import torch
    from robomimic.algo import RolloutPolicy, algo_factory
    from robomimic.config import config_factory
    from robomimic.utils import obs_utils, train_utils

    torch.manual_seed(seed)
    torch.set_num_threads(task.cores)
    demos = layouts.read(data.arguments(task)["demos"])
    standardised = _standardiser(demos.observations)  # robomimic 0.3's own fails on a batch.
    parts, actions = standardised(demos.observations), demos.columns["actions"]
    with h5py.File(path := folder / "demos.hdf5", "w") as file:
        for number, (first, last) in enumerate(zip(demos.firsts, demos.lasts, strict=True)):
            demo = file.create_group(f"data/demo_{number}")
            demo.attrs["num_samples"], demo["actions"] = last - first, actions[first:last]
            demo.update({f"obs/{key}": values[first:last] for key, values in parts.items()})

    shapes = {key: list(values.shape[1:]) for key, values in parts.items()}
    config = config_factory("bc")
    with config.values_unlocked():
        config.train.update(data=str(path), seq_length=_WINDOW)
        config.train.update(dataset_keys=["actions"], hdf5_load_next_obs=False)
        config.algo.rnn.update(enabled=True, horizon=_WINDOW, hidden_dim=task.options["hidden"])
        config.algo.gmm.enabled, config.algo.actor_layer_dims = True, ()
        config.algo.optim_params.policy.learning_rate.initial = task.options["learning_rate"]
        config.observation.modalities.obs.low_dim = list(shapes)
    obs_utils.initialize_obs_utils_with_config(config)
    model = algo_factory("bc", config, shapes, actions.shape[1], torch.device("cpu"))
    windows = train_utils.dataset_factory(config, list(shapes))
    loader = torch.utils.data.DataLoader(windows, _BATCH, shuffle=True, drop_last=True)

    model.set_train()
    start, updates = time.process_time(), 0
    while time.process_time() - start < task.options["cpu_seconds"]:
        for batch in loader:
            batch = model.process_batch_for_training(batch)
            model.train_on_batch(model.postprocess_batch_for_training(batch, None), 0)
            updates += 1
    figures = {"updates": updates, "cpu_seconds": round(time.process_time() - start, 1)}

    policy, successes = RolloutPolicy(model), 0
    with gym.make(task.env) as env, torch.no_grad():
        for episode in range(task.episodes):
            (seen, _), ends = env.reset(seed=_FIRST_SEED + episode), [False]
            policy.start_episode()
            while not any(ends):
                seen, _, *ends, info = env.step(policy(standardised(leaves(seen, "observations"))))
            successes += info["is_success"]
    return figures | {"success": successes / task.episodes}


def _standardiser(columns: dict[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    moments = {name: (v.mean(axis=0), v.std(axis=0) + 1e-3) for name, v in columns.items()}
    return lambda seen: {
        name.replace("/", "_"): (seen[name] - mean) / deviation
        for name, (mean, deviation) in moments.items()
    }


def load(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    """Reads a LeRobotDataset with two cameras. To make it quickly, its episodes share one video.

    That pans over a photograph, with a sensor's noise, and is encoded as LeRobot does by default.
    """
    import av
    import pyarrow as pa
    import pyarrow.parquet
    from matplotlib import cbook
    from PIL import Image

    steps, (height, width), fps = task.options["length"], task.options["frame"], 30
    photo = Image.open(cbook.get_sample_data("grace_hopper.jpg"))
    scene, rng = np.asarray(photo.resize((width + steps, height))), np.random.default_rng(seed)
    with av.open(folder / "video.mp4", "w") as video:
        coding = {"g": "2", "crf": "30", "preset": "12"}
        stream = video.add_stream("libsvtav1", fps, coding, height=height, width=width)
        for step in range(steps):
            pixels = scene[:, step : step + width] + rng.normal(0, 2, (height, width, 1))
            frame = av.VideoFrame.from_ndarray(pixels.clip(0, 255).astype("u1"), "rgb24")
            video.mux(stream.encode(frame))
        video.mux(stream.encode())

    episode, step = np.divmod(np.arange(task.episodes * steps), steps)
    rows = {name: rng.random((len(step), 6)).tolist() for name in ("observation.state", "action")}
    features = {name: {"dtype": "float64", "shape": [6]} for name in rows}
    for camera in ("top", "wrist"):
        features[f"observation.images.{camera}"] = {"dtype": "video", "shape": [height, width, 3]}
    rows |= {"episode_index": episode, "frame_index": step, "timestamp": step / fps}
    pyarrow.parquet.write_table(pa.table(rows), folder / "rows.parquet")
    info = {"codebase_version": "v2.1", "fps": fps, "features": features}
    info |= {"data_path": "rows.parquet", "video_path": "video.mp4"}
    lines = (json.dumps({"episode_index": n, "length": steps}) for n in range(task.episodes))
    (folder / "meta").mkdir()
    (folder / "meta/info.json").write_text(json.dumps(info))
    (folder / "meta/episodes.jsonl").write_text("\n".join(lines))

    start, before = time.perf_counter(), time.process_time()
    held = layouts.read(str(folder)).nbytes
    figures = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - before}
    return {name: round(value, 1) for name, value in figures.items()} | {"held_mb": held // 10**6}
