"""ppo1's convolutional policy, as the settings that build it."""

from typing import Any

from afterwit.core.errors import unknown

_NETWORKS = {"large": "cnn", "small": "cnn_small"}


class CnnPolicy:
    def __init__(self, name: str, ob_space: Any, ac_space: Any, kind: str = "large") -> None:
        if kind not in _NETWORKS:
            raise unknown("kind", kind, _NETWORKS)
        self.name, self.ob_space, self.ac_space = name, ob_space, ac_space
        self.settings = {"network": _NETWORKS[kind], "value_network": "shared"}
