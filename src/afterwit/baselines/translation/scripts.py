"""What the command-line scripts share."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import afterwit
from afterwit.baselines import logger
from afterwit.baselines.bench import Monitor
from afterwit.core.errors import Error, InputError
from afterwit.envs.make import single
from afterwit.envs.wrappers import Step
from afterwit.formats.policy import Policy
from afterwit.ranks.launch import launchers_size
from afterwit.run import env_choice

_NUMBER = r"(\d*\.?\d+(?:e-?\d+)?)"
_LINEAR = re.compile(rf"lambda(\w+):(?:\1\*{_NUMBER}|{_NUMBER}\*\1)")
_PATHS = ("load_path", "demo_file", "checkpoint_path")
_FOREVER = 10**18


def parsed(name: str, text: str) -> Any:
    """A Python literal, a linear schedule such as `lambda f: f * 3e-4`, or else the text."""
    if name in _PATHS:
        return text
    if match := _LINEAR.fullmatch(text.replace(" ", "")):
        start = float(match[2] or match[3])
        return lambda share: share * start
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def configure_logger(log_path: str | None, **kwargs: Any) -> None:
    if launchers_size() > 1 and not (log_path or os.environ.get("OPENAI_LOGDIR")):
        raise InputError("Under MPI, name the log folder, so that all ranks share it.")
    logger.configure(log_path, **kwargs)


class _Announced(Monitor):
    def step(self, action: Any) -> Step:
        result = super().step(action)
        if "episode" in result[-1]:
            print(f"episode_rew={result[-1]['episode']['r']}", flush=True)
        return result


def play_until_closed(policy: Policy, env_id: str) -> None:
    source = env_choice.source(policy.info, env_id, {"render_mode": "human"})
    afterwit.play(
        policy, lambda: _Announced(single(source.make(), "play"), None), episodes=_FOREVER
    )


def exit_after(main: Callable[[], object]) -> NoReturn:
    """With the exit codes of the afterwit command."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        main()
    except (Error, KeyboardInterrupt) as stop:
        print(f"error: {stop}" if isinstance(stop, Error) else stop, file=sys.stderr)
        sys.exit(2 if isinstance(stop, InputError) else 1 if isinstance(stop, Error) else 130)
    sys.exit(0)
