"""ppo1's dense policy, as the settings that build it."""

from typing import Any

from afterwit.core.errors import InputError


class MlpPolicy:
    def __init__(
        self,
        name: str,
        ob_space: Any,
        ac_space: Any,
        hid_size: int,
        num_hid_layers: int,
        gaussian_fixed_var: bool = True,
    ) -> None:
        if not gaussian_fixed_var:
            raise InputError("gaussian_fixed_var must be true: no deviation depends on the state.")
        self.name, self.ob_space, self.ac_space = name, ob_space, ac_space
        self.settings = {"network": "mlp", "num_hidden": hid_size, "num_layers": num_hid_layers}
