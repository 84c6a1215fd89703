"""Atari games as Mnih et al. (Nature 518) prepare them.

An episode is a whole game with its true score. Clipping rewards, ending at a lost life and stacking
frames are the learner's business.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from afterwit.core.steps import Array
from afterwit.envs.games import GameSettings, emulator_package, frames

# The wrapper does both itself, so that frames are skipped once and stickiness follows the seed.
BARE = {"frameskip": 1, "repeat_action_probability": 0.0}
_FIRE, _MOVE = 1, 2
_NOOP = -1  # Put after the game's own actions, since Backgammon and VideoCheckers lack it.


def noop() -> Any:
    """The emulator's action of pressing nothing."""
    return emulator_package("atari").Action.NOOP


class Atari(gym.Wrapper[Array, int, Any, Any]):
    """Drives the emulator directly, and reads only the two screens of a step that count."""

    def __init__(self, env: gym.Env[Any, Any], settings: GameSettings) -> None:
        super().__init__(env)
        self._settings, self._skip = settings, settings.frame_skip or 1
        size = settings.frame_size
        self.observation_space = gym.spaces.Box(0, 255, (size, size), np.uint8)
        self.metadata = {**env.metadata, "render_fps": max(1, round(60 / self._skip))}

        # A seeded reset loads the ROM again, which takes as long as 1,400 frames.
        env.reset(seed=0)
        game: Any = env.unwrapped
        self._ale, self._buttons = game.ale, [*game._action_set, noop()]
        self._start = self._ale.cloneState(include_rng=True)
        meanings = game.get_action_meanings()
        self._fires = settings.press_fire and len(meanings) > _MOVE and meanings[_FIRE] == "FIRE"
        self._screens = np.zeros((2, *self._ale.getScreenDims()), np.uint8)
        self._held = _NOOP

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self._ale.restoreState(self._start)
        self._held = _NOOP
        # Two frames at least, since a saved state holds no screen.
        self._play(_NOOP, 2 + int(self.np_random.integers(max(1, self._settings.noop_max))))
        self._serve()
        return self._observe(), {"lives": self._ale.lives()}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        ale, lives = self._ale, self._ale.lives()
        reward = self._play(int(action), self._skip)
        if 0 < ale.lives() < lives and self._fires:
            reward += self._play(_NOOP, self._skip) + self._serve()
        ends = ale.game_over(with_truncation=False), ale.game_truncated()
        return self._observe(), reward, *ends, {"lives": ale.lives()}

    def _serve(self) -> float:
        """Some games wait for FIRE, which a deterministic policy might never press."""
        return sum(self._play(action, self._skip) for action in (_FIRE, _MOVE) if self._fires)

    def _play(self, action: int, count: int) -> float:
        reward, sticky = 0.0, self._settings.sticky_actions
        for frames_left in reversed(range(count)):
            if not sticky or self.np_random.random() >= sticky:
                self._held = action
            reward += self._ale.act(self._buttons[self._held])
            if frames_left < 2:
                self._screens = self._screens[::-1]
                self._ale.getScreenGrayscale(self._screens[0])
        return reward

    def _observe(self) -> Array:
        """Sprites flicker, so each pixel is its brighter of two frames."""
        size = self._settings.frame_size
        return frames.resized(np.maximum(*self._screens), size, size)
