"""Critics for control from states, after XQC (Palenicek et al., arXiv 2509.25174).

They are batch-normalised and categorical, and each hidden unit's weights have length 1.
"""

import dataclasses

import numpy as np

from afterwit.core.errors import InputError
from afterwit.core.rules import off
from afterwit.core.settings import Settings, setting
from afterwit.core.spaces import Spaces
from afterwit.networks.settings import NetworkSettings

_LEAST_ATOMS = 8
_LEAST_STATE = 4  # A task with fewer numbers is learned sooner by the small, plain critics.
_LEAST_ROWS = 32  # On each rank, for a batch's statistics to mean something.
_WITH_BATCH_NORM = {
    "atoms": 64,
    "layer_norm": True,  # It then serves the actor alone.
    "batch_size": 128,
    "temperature": 0.1,
    # Wilder first actions throw a body on its back, and it then learns to crawl there.
    "warm_up_noise": 0.3,
    "noise_correlation": 0.5,
}
_UPDATES = 100_000  # A run aims for this many, so a small budget learns more from each step.


@dataclasses.dataclass(frozen=True)
class XQCSettings:
    """Actor and critics"""

    batch_norm: bool | None = setting(
        False,
        "Batch-normalise the critics. The settings that you left open are then fitted to them. "
        "Auto does so for control from states, without goals or demos.",
        fixed=True,
        before=False,
    )
    atoms: int = setting(
        0,
        "Bins of the histogram in which a critic learns Q; with 0 it learns one number. Under "
        "batch_norm the default is 64.",
        least=0,
        most=1024,
        needs=[off("logistic_critic"), off("normalise_returns")],
        fixed=True,
        before=0,
    )

    def __post_init__(self) -> None:
        if 0 < self.atoms < _LEAST_ATOMS:
            raise InputError(f"atoms must be 0 or at least {_LEAST_ATOMS}, not {self.atoms}.")


def asks_about_falls(settings: Settings, spaces: Spaces) -> bool:
    own = settings.get(XQCSettings)
    is_open = own is not None and own.batch_norm is not False and "n_step" in settings.defaulted
    return is_open and _is_control(settings, spaces)


def resolve(settings: Settings, spaces: Spaces, may_fall: bool) -> Settings:
    if (own := settings.get(XQCSettings)) is None:
        return settings
    network = settings[NetworkSettings]
    has_new_policy, obstacle = network.action_output == "auto", _obstacle(settings)
    if own.batch_norm is None:
        is_on = _is_control(settings, spaces) and has_new_policy and not obstacle
        settings = settings.replace(batch_norm=is_on)
    elif own.batch_norm and obstacle:
        raise InputError(f"batch_norm {obstacle}.")
    if not (settings.is_on("batch_norm") and settings.defaulted):  # A resumed run has none.
        return settings
    return _sized(settings, spaces, has_new_policy, may_fall)


def _is_control(settings: Settings, spaces: Spaces) -> bool:
    is_plain = settings[NetworkSettings].network in (None, "mlp") and not settings.is_on("demos")
    has_only_a_state = spaces.goal_shape is None and not spaces.images
    return is_plain and has_only_a_state and spaces.state_width >= _LEAST_STATE


def _obstacle(settings: Settings) -> str | None:
    network, values = settings[NetworkSettings], settings.values()
    if network.is_own and not network.is_own_encoder:
        return "must see the layers, so not in your own network"
    rows = (_WITH_BATCH_NORM if "batch_size" in settings.defaulted else values)["batch_size"]
    if rows < _LEAST_ROWS * (values["ranks"] or 1):
        return f"needs a batch_size of {_LEAST_ROWS} for each rank"
    # These ask a critic about single rows, or scale its weights in another way.
    others = filter(settings.is_on, ("diagnostics", "critic_l2", "normalise_returns"))
    return next((f"does not go with {name}" for name in others), None)


def _sized(settings: Settings, spaces: Spaces, has_new_policy: bool, may_fall: bool) -> Settings:
    """The recipe for batch-normalised critics, from the task's widths and the budget."""
    value = settings.values().__getitem__
    actions = value("steps") // (value("action_repeat") or 1)
    is_small = spaces.state_width + spaces.action_width < 16
    choices = _WITH_BATCH_NORM | {"hidden": 96 if is_small else 128 if actions < 500_000 else 192}
    # Longer returns foresee a fall sooner. Otherwise they only hold on to the first, poor gait.
    choices["n_step"] = 3 if may_fall else 1
    if not value("until_success"):  # Or the tests would take more steps than the training.
        interval = int(np.clip(value("steps") // 10, 4000, 50_000))
        choices |= {"eval_interval": interval, "eval_episodes": 5}
    changes = {name: choices[name] for name in choices.keys() & settings.defaulted}
    # The preset has these for the plain critics.
    replacing = {
        "updates_per_step": round(float(np.clip(_UPDATES / max(1, actions), 1, 2)), 1),
        "learning_starts": value("learning_starts") and int(np.clip(actions // 8, 1000, 4000)),
        "magnify_inputs": value("magnify_inputs") and not has_new_policy,
    }
    changes |= {name: v for name, v in replacing.items() if not settings.was_asked(name)}
    return settings.replace(**changes)
