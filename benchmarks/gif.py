"""Draws docs/fetch.gif, the shipped Fetch policies side by side: python -m benchmarks.gif"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import afterwit
from afterwit.envs import rendering
from afterwit.envs.make import EnvSource
from afterwit.logs.video import Video

TASKS = ("Reach", "Push", "PickAndPlace", "Slide")
SIDE, SEEDS, FRAME_RATE = 200, (0, 1), 12.5
SHOWN = range(0, 44, 2)  # The steps of each episode that become frames.
CAMERA = {"distance": 1.35, "azimuth": 145, "elevation": -25, "lookat": (1.3, 0.75, 0.55)}


def film(task: str) -> list[np.ndarray]:
    name, frames = f"Fetch{task}-v4", []
    policy = afterwit.load(name)
    # Drawn at twice the size and reduced, which smooths the edges.
    source = EnvSource(name, {"width": 2 * SIDE, "height": 2 * SIDE})
    with rendering.opened(source, "rgb_array") as env:
        farther = {"distance": 1.9} if task == "Slide" else {}  # Its table is longer.
        env.unwrapped.mujoco_renderer.default_cam_config = CAMERA | farther
        model = env.unwrapped.model
        model.geom_rgba[model.body_mocapid[model.geom_bodyid] >= 0, 3] = 0  # The hand's crosshair.
        for seed in SEEDS:
            observation, _ = env.reset(seed=seed)
            for step in range(SHOWN.stop):
                if step in SHOWN:
                    picture = Image.fromarray(rendering.frame(env)).reduce(2)
                    label = {"font_size": 13, "stroke_width": 1, "stroke_fill": "black"}
                    ImageDraw.Draw(picture).text((6, SIDE - 20), task, "white", **label)
                    frames.append(np.asarray(picture))
                observation, *_ = env.step(policy.act(observation))
    return frames


if __name__ == "__main__":
    with Video(Path(__file__).parents[1] / "docs" / "fetch.gif", FRAME_RATE) as video:
        for panels in zip(*map(film, TASKS), strict=True):
            video.add(np.hstack(panels))
