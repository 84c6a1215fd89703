"""The settings that every algorithm shares."""

import dataclasses
from typing import Literal

from afterwit.core.errors import InputError
from afterwit.core.rules import CONTINUOUS, off, on
from afterwit.core.settings import setting
from afterwit.envs.view import MOST_REPEATS
from afterwit.logs.progress import Format, require_column_name

Device = Literal["auto", "cpu", "gpu"]
_OWN_COLUMNS = {"r", "l", "t", "episode", "dropped_episodes", "mean_return", "mean_length"}
_OWN_COLUMNS |= {"assisted_episodes", "cut_episodes", "success_rate", "any_step_success_rate"}


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """The run: budget, tests, logs and saving"""

    steps: int = setting(
        200_000, "The budget: env steps to learn from, over all envs.", least=1, main=True
    )
    seed: int = setting(0, "Seed of every random draw of the run.", least=0, fixed=True, main=True)
    until_success: float | None = setting(
        None,
        "Stop once new episodes confirm this success rate.",
        above=0,
        most=1,
        main=True,
    )
    success_key: str | None = setting(
        None, "Key of the env's success flag in its info, if not is_success or success.", fixed=True
    )
    observation_keys: tuple[str, ...] = setting(
        (),
        "The only parts of the env's and the data's observations to use. For an env whose "
        "observation is one array, the data's are joined in this order.",
        fixed=True,
        on_host=True,
    )
    action_repeat: int | None = setting(
        None,
        "Env steps that each action is held for. Budgets, intervals and logs count them all; "
        "replay, rollouts, cycles, updates and the discount count actions. "
        "Auto is the env's default_action_repeat, or else 1.",
        least=1,
        most=MOST_REPEATS,
        fixed=True,
        before=1,
    )
    control_rate: float | None = setting(
        None,
        "Env steps a second, for a robot on the wall clock. It then never waits for learning, so "
        "results depend on timing.",
        above=0,
        most=10_000,
        on_host=True,
    )
    max_action_change: float | tuple[float, ...] | None = setting(
        None,
        "Most that an action may differ from the last, in its own units, for all its numbers or "
        "for each; 0 is no limit. Auto is a quarter of the range on an env instance, or what the "
        "demonstrations need.",
        least=0,
        needs=[CONTINUOUS],
        fixed="switch",
        before=0,
        on_host=True,
    )
    rest_action: tuple[float, ...] = setting(
        (),
        "The action that an episode's first may differ from by max_action_change; by default the "
        "demonstrations' first, or else 0.",
        needs=[on("max_action_change")],
        has_off=False,
    )
    action_delay: int = setting(
        0, "Env steps by which actions arrive late in training.", least=0, most=1000, on_host=True
    )
    observation_noise: float = setting(
        0.0,
        "Standard deviation of the noise on observed numbers in training, in their own units.",
        least=0,
        on_host=True,
    )
    max_seconds: float | None = setting(
        None, "Stop after this many seconds of training. Schedules still follow the steps.", above=0
    )
    workers: int = setting(
        0,
        "Subprocesses that step the envs; 0 uses this process.",
        least=0,
        most=512,
        needs=[
            off("only_clones", "bc only copies actions"),
            off("is_vector", "env is already a vector"),
            off("is_retro", "each emulator has its own process"),
        ],
        on_host=True,
    )
    ranks: int | None = setting(
        None,
        "MPI processes that share the run; under mpiexec, all that it started.",
        least=1,
        most=4096,
        fixed=True,
        before=1,
    )
    device: Device = setting("auto", "Where to learn; auto is a GPU if JAX has one.")
    eval_interval: int = setting(
        4000, "Env steps between tests of the policy, each with a row in the logs.", least=1
    )
    eval_episodes: int = setting(
        10, "Episodes in each test of the policy; 0 for no tests.", least=0
    )
    save_interval: int = setting(
        100_000, "Env steps between the policies saved under policies/; 0 saves none.", least=0
    )
    video_interval: int = setting(
        0, "Env steps between video clips of the policy; 0 films none.", least=0
    )
    video_length: int = setting(
        200, "Frames in each video clip.", least=1, most=100_000, needs=[on("video_interval")]
    )
    checkpoint_seconds: float = setting(60.0, "Seconds between checkpoints.", least=0)
    log_formats: tuple[Format, ...] = setting(
        ("csv", "log"), "Which progress logs to write: csv, log, json, tensorboard, wandb, mlflow."
    )
    info_keys: tuple[str, ...] = setting(
        (), "Keys of info whose value on each episode's last step is logged."
    )
    label: str = setting("", "Name of this variant in plots and tables; its seeds share it.")
    driver: Literal["auto", "host", "compiled"] = setting(
        "auto",
        "What steps the envs; auto compiles the whole loop for a JAX env where it can.",
        fixed=True,
    )

    def __post_init__(self) -> None:
        if self.driver == "compiled" and ((self.action_repeat or 1) > 1 or self.success_key):
            raise InputError("action_repeat and success_key need the host; set driver to host.")
        for key in self.info_keys:
            require_column_name(key)
            if key in _OWN_COLUMNS:
                raise InputError(f"info_keys cannot include {key}, which the logs already use.")


@dataclasses.dataclass(frozen=True)
class OfflineRunSettings(RunSettings):
    """The run: budget, tests, logs and saving"""

    steps: int = setting(
        0, "Env steps of fine-tuning, after the updates on the data.", least=0, main=True
    )
    eval_interval: int = setting(
        5000,
        "Updates on the data, and then env steps, between tests and rows of the logs.",
        least=1,
    )
