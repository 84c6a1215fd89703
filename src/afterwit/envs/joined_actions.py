"""An env with Dict or Tuple actions, as one that takes an array."""

from typing import Any

import gymnasium as gym

from afterwit.core import infos
from afterwit.core.spaces import actions
from afterwit.envs.adapters import layers


class JoinedActions(gym.Wrapper[Any, Any, Any, Any]):
    """It also takes the env's own form, which is what a policy's `act` gives."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.action_space = space = actions.joined_space(env.action_space)
        self._parts = vars(space)["parts"]

    def step(self, action: Any) -> Any:
        parts = self._parts
        *results, info = self.env.step(actions.nested(parts, actions.joined(parts, action)))
        theirs = {k: actions.joined(parts, info[k]) for k in infos.TAKEOVER_KEYS if k in info}
        return *results, info | theirs


def with_joined_actions(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    is_nested = isinstance(getattr(env, "action_space", None), gym.spaces.Dict | gym.spaces.Tuple)
    return JoinedActions(env) if is_nested else env


def with_own_actions(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """For a user, its action space is that of the env inside."""
    for layer in layers(env):
        if isinstance(layer, JoinedActions):
            env.action_space = layer.env.action_space
    return env
