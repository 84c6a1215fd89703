"""An env that moves in the world: it is kept to its clock, brought to rest, and recovered."""

import contextlib
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym

from afterwit.core import interrupts
from afterwit.core.errors import Error, describe
from afterwit.envs.adapters import layers
from afterwit.envs.step_results import Stopped, blow_up_errors

_RETRY_SECONDS = 0.5
_RETRIES = 120  # Of a reset, where no operator is at a terminal.
_FAILURES_IN_A_ROW = 3  # With no step between them. That is a fault of the code, and no stop.
_LATE = 0.5  # Of a period.


class Robot(gym.Wrapper[Any, Any, Any, Any]):
    """An env that waits out each period by itself, as most robots do, is never held up."""

    def __init__(self, env: gym.Env[Any, Any], rate: float | None, recovers: bool = False) -> None:
        super().__init__(env)
        self.period, self._recovers = 1 / rate if rate else 0.0, recovers
        self._hold = _hold_of(env) or (lambda: None)
        self._is_moving = self._has_started = False
        self._due = self._free_since = 0.0  # When the next action is due, and the env was ready.
        self._steps, self._seconds_in_steps = 0, 0.0
        self._failure: Exception | None = None
        self._failures, self.late_actions, self.longest_wait = 0, 0, 0.0
        self.on_failure: Callable[[str], None] = warnings.warn  # Comes before any wait.

    def hold(self) -> None:
        if self._is_moving:
            self._is_moving = False
            try:
                self._hold()
            except Exception as error:  # A robot that has stopped itself may refuse.
                if not self._recovers or isinstance(error, Error):
                    raise
                self._failure = error

    def reset(self, **options: Any) -> Any:
        self.hold()
        tries = 0
        while True:
            if self._failure is not None:
                self._wait(tries, self._failure)
                tries += 1
            try:
                result = self.env.reset(**options)
                break
            except BaseException as error:
                self._fail(error)
        self._failure, self._has_started, self._is_moving = None, True, True
        self._due = self._free_since = time.monotonic()
        return result

    def step(self, action: Any) -> Any:
        if self.period:
            self._keep_time()
        interrupts.check()
        self._is_moving, start = True, time.monotonic()
        try:
            result = self.env.step(action)
        except BaseException as error:
            self._failures += 1
            self._fail(error)
            raise Stopped from error
        self._free_since, self._failures = time.monotonic(), 0
        self._steps += 1
        self._seconds_in_steps += self._free_since - start
        if len(result) == 5 and (result[2] or result[3]):
            self.hold()
        return result

    def _keep_time(self) -> None:
        # An env that keeps time has a phase of its own, so it may be up to a period ahead of ours.
        keeps_time = self._seconds_in_steps > self._steps * self.period / 3
        allowed = self._due - keeps_time * self.period
        if (early := allowed - time.monotonic()) > 0:
            time.sleep(early)
        now = time.monotonic()
        wait = now - max(allowed, self._free_since)
        self.longest_wait = max(self.longest_wait, wait)
        self.late_actions += wait > _LATE * self.period
        # Lost time is not made up for with a burst of actions.
        self._due = (now if now - self._due > _LATE * self.period else self._due) + self.period

    def _fail(self, error: BaseException) -> None:
        """Raises the error again, unless the run can go on after it."""
        self._is_moving = True
        with contextlib.suppress(Exception):  # The first error says more.
            self.hold()
        goes_on = self._recovers and self._has_started and self._failures <= _FAILURES_IN_A_ROW
        if not (goes_on and isinstance(error, Exception)) or isinstance(
            error, blow_up_errors(Error)
        ):
            raise error
        self._failure = error

    def _wait(self, tries: int, failure: Exception) -> None:
        if not tries:
            self.on_failure(f"The env raised {describe(failure)}; trying reset() until it works.")
        elif tries >= _RETRIES and not (sys.stdin and sys.stdin.isatty()):
            raise failure
        interrupts.check()
        time.sleep(_RETRY_SECONDS)
        interrupts.check()


def robot_in(env: Any) -> Robot | None:
    return next((layer for layer in layers(env) if isinstance(layer, Robot)), None)


def as_robot(env: Any, rate: float | None, recovers: bool = False) -> Any:
    """An env that has neither a rate nor `hold` stays as it is."""
    if not isinstance(env, gym.Env):
        return env
    if robot := robot_in(env):
        robot.period = 1 / rate if rate else robot.period
        return env
    return Robot(env, rate, recovers) if rate or _hold_of(env) else env


@contextlib.contextmanager
def then_holding(owner: Any) -> Iterator[None]:
    """For an env or a vector that gets no action for a while after this, however it ends."""
    try:
        yield
    finally:
        if robot := robot_in(owner) if isinstance(owner, gym.Env) else vars(owner).get("robot"):
            robot.hold()


def _hold_of(env: gym.Env[Any, Any]) -> Callable[[], None] | None:
    found = env.get_wrapper_attr("hold") if env.has_wrapper_attr("hold") else None
    return found if callable(found) else None
