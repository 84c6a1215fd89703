"""Draws docs/robots.gif, the shipped robots' policies side by side: python -m benchmarks.gif"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

import afterwit
from afterwit.envs import rendering
from afterwit.envs.make import EnvSource
from afterwit.logs.video import Video

SIDE, FRAMES, FRAME_RATE = 170, 44, 12.5
_ARM = {"distance": 1.35, "azimuth": 145, "elevation": -25, "lookat": (1.3, 0.75, 0.55)}
_HAND = {"distance": 0.5, "azimuth": 55, "elevation": -25, "lookat": (1.0, 0.92, 0.14)}
_MAZE = {"distance": 16, "azimuth": 90, "elevation": -80, "lookat": (0, 0, 0)}


class Panel(NamedTuple):
    label: str
    camera: dict[str, Any]
    seeds: tuple[int, ...] = (0, 1)  # An episode for each.
    stride: int = 2  # Steps between frames.


PANELS = {
    "FetchPush-v4": Panel("Push", _ARM),
    "FetchPickAndPlace-v4": Panel("Pick and place", _ARM),
    "FetchSlide-v4": Panel("Slide", _ARM | {"distance": 1.9}),
    "HandManipulateBlockRotateZ-v1": Panel("Turn a block", _HAND),
    "AntMaze_UMaze-v5": Panel("Walk a maze", _MAZE, seeds=(14,), stride=4),
}


def film(name: str, panel: Panel) -> list[np.ndarray]:
    policy, frames = afterwit.load(name), []
    # Drawn at twice the size and reduced, which smooths the edges.
    source = EnvSource(name, {"width": 2 * SIDE, "height": 2 * SIDE})
    with rendering.opened(source, "rgb_array") as env:
        robot = getattr(env.unwrapped, "ant_env", env.unwrapped)
        robot.mujoco_renderer.default_cam_config = panel.camera
        model = robot.model
        model.geom_rgba[model.body_mocapid[model.geom_bodyid] >= 0, 3] = 0  # Fetch's crosshair.
        if robot is not env.unwrapped:  # A chequered floor would hide the ant.
            model.geom("floor").matid, model.geom("floor").rgba = -1, (0.15, 0.3, 0.45, 1)
        for seed in panel.seeds:
            observation, _ = env.reset(seed=seed)
            for _ in range(FRAMES // len(panel.seeds)):
                picture = Image.fromarray(rendering.frame(env)).reduce(2)
                style = {"font_size": 13, "stroke_width": 1, "stroke_fill": "black"}
                ImageDraw.Draw(picture).text((6, SIDE - 20), panel.label, "white", **style)
                frames.append(np.asarray(picture))
                for _ in range(panel.stride):
                    observation, *_ = env.step(policy.act(observation))
    return frames


if __name__ == "__main__":
    with Video(Path(__file__).parents[1] / "docs" / "robots.gif", FRAME_RATE) as video:
        for panels in zip(*map(film, PANELS, PANELS.values()), strict=True):
            video.add(np.hstack(panels))
