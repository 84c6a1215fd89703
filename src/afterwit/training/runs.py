"""Starting and resuming runs. All input is checked before anything is written."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from afterwit.core import code
from afterwit.core.errors import InputError, describe
from afterwit.core.settings import Settings
from afterwit.core.spaces import Spaces
from afterwit.envs.make import EnvLike, EnvSource, versions
from afterwit.envs.users_vector import UsersVector
from afterwit.envs.vector import Vector
from afterwit.envs.vectors import make_vector
from afterwit.logs.progress import require_formats
from afterwit.networks.policy import Policy
from afterwit.training import evaluation, folder, loop, models, runtime
from afterwit.training.agent import Agent, Recipe
from afterwit.training.checkpoint import Checkpoint
from afterwit.training.collection import Collector, SignalSettings
from afterwit.training.config import ABOUT_THE_RUN, read_config, resolve, with_later_settings
from afterwit.training.recipes import recipe
from afterwit.training.recorder import Recorder, labelled
from afterwit.training.run_settings import RunSettings
from afterwit.training.tally import Tally

PathLike = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run."""

    policy: Policy
    dir: Path
    steps: int
    solved: bool | None  # Whether it reached until_success; None if that was not set.


def train(
    algorithm: str,
    env: EnvLike,
    *,
    out: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    init: PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Trains `algorithm` on `env`: a Gymnasium id, a function that returns a new env, or one env.

    On-policy algorithms also take a Gymnasium vector env.

    Args:
        out: The run folder; by default a new one under runs/.
        preset: A named set of settings, such as "paper".
        config: A TOML file of settings, or a run's params.json.
        env_kwargs: Arguments for `gymnasium.make`.
        init: A model whose weights and normalisers the run starts from.
        quiet: Show nothing on the terminal.
        **settings: `steps`, `seed`, `until_success`, `gamma` and the rest; see docs/settings.md.
    """
    from_file = read_config(Path(config)) if config is not None else {}
    chosen = recipe(algorithm, {**from_file, **settings})
    file_kwargs = from_file.pop("env_kwargs", {})
    source = EnvSource(env, _as_json_object(file_kwargs if env_kwargs is None else env_kwargs))
    source, resolved = source.prepared(
        resolve(algorithm, chosen, source, preset, from_file, settings)
    )
    if out is not None:
        folder.require_free(Path(out))
    with contextlib.ExitStack() as stack:
        parts = _Parts.build(stack, chosen, source, resolved)
        if init is not None:
            network = resolved.values()["network"]
            own = network if code.is_function(network) else None
            parts.agent.start_from(models.load(init, network=own))
        path = folder.create(None if out is None else Path(out), algorithm, source.id)
        stack.enter_context(folder.locked(path))
        folder.require_free(path)  # Another process may have come first.
        about = {"algorithm": algorithm, "env": source.id, "env_kwargs": source.kwargs}
        about |= {"preset": preset, "init": None if init is None else str(init)}
        return parts.run(path, about, Tally(), Checkpoint(path / folder.CHECKPOINT), quiet)


def resume(
    dir: PathLike,
    *,
    steps: int | str | None = None,
    env: EnvLike | None = None,
    network: Any = None,
    hindsight: Any = None,
    quiet: bool = False,
) -> Run:
    """Continues the run in `dir` from its checkpoint.

    Args:
        steps: A new total budget. A run that has reached until_success then trains on to its end.
        env: The env, or the function that builds it, if the run was not given an id.
        network, hindsight: The functions that the run was given, if any.
        quiet: Show nothing on the terminal.
    """
    path = Path(dir)
    checkpoint = Checkpoint(path / folder.CHECKPOINT)
    checkpoint.header()  # Before the lock, which would leave a file in a folder that is no run's.
    with contextlib.ExitStack() as stack:
        stack.enter_context(folder.locked(path))
        header = checkpoint.header()
        params, tally = header["params"], Tally(**header["tally"])
        about = {name: params[name] for name in ABOUT_THE_RUN}
        if isinstance(env, str) and params["env"] not in (None, env):
            raise InputError(
                f"This run is on {params['env']}; to carry it over to {env}, use init."
            )
        chosen = recipe(params["algorithm"], params)
        saved = {name: value for name, value in params.items() if name not in about}
        for name, again in {"network": network, "hindsight": hindsight}.items():
            if again is not None and again != saved.get(name):
                if name not in saved:
                    raise InputError(f"{params['algorithm']} has no setting {name}.")
                was_function = saved[name] == code.UNSAVED or code.is_function(saved[name])
                if not (was_function and code.is_function(again)):
                    raise InputError(f"This run's {name} is {saved[name]}, and cannot be changed.")
                saved[name] = again
        settings = Settings(chosen.records, with_later_settings(chosen, saved))
        if steps is not None:
            settings = _with_budget(settings, steps, tally)

        parts = _Parts.build(stack, chosen, models.env_of(params, env), settings)
        Spaces.from_json(header["spaces"]).require_same(parts.envs.spaces)
        try:
            checkpoint.restore(parts.agent)
        except InputError:
            raise
        except (KeyError, ValueError) as error:
            raise InputError(f"The checkpoint does not fit this env ({describe(error)}).") from None
        parts.notices += models.version_changes(params)
        return parts.run(path, about, tally, checkpoint, quiet)


@dataclasses.dataclass
class _Parts:
    """What a run is made of, before it has a folder."""

    settings: Settings
    agent: Agent
    envs: Vector
    test_envs: Vector | None
    notices: list[str]

    @staticmethod
    def build(
        stack: contextlib.ExitStack, chosen: Recipe, source: EnvSource, settings: Settings
    ) -> "_Parts":
        own = settings[RunSettings]
        require_formats(own.log_formats)
        if own.until_success is not None and not own.eval_episodes:
            raise InputError("until_success needs tests, so eval_episodes must be at least 1.")
        notices: list[str] = []
        spare = stack.enter_context(source.opened())

        def vector(size: int, *, keep_info: bool = False) -> Vector:
            workers = min(size, own.workers)
            envs = make_vector(source, size, keep_info=keep_info, workers=workers, like=spare)
            return stack.enter_context(contextlib.closing(envs))

        envs: Vector | None = None
        test_envs, test_size = None, min(own.eval_episodes, evaluation.ENVS)
        if isinstance(spare, gym.vector.VectorEnv):
            if own.workers:
                raise InputError("workers would have no effect, because env is already a vector.")
            # Making one may fork, which is safe only until the agent starts JAX.
            envs = UsersVector(spare, borrowed=source.is_instance)
            test_envs = vector(test_size) if test_size else None
        agent, settings = chosen.build(settings, spare, source.is_instance, notices)
        stack.enter_context(runtime.one_blas_thread())
        if own.workers:
            _require_work_for(own.workers, agent, source)
        counts_lives = (settings.get(SignalSettings) or SignalSettings()).end_on_life_loss
        envs = envs or vector(agent.num_envs, keep_info=agent.needs_info or counts_lives)
        if test_size:
            test_envs = test_envs or vector(test_size)
            if own.until_success and not evaluation.reports_success(agent.policy(), test_envs):
                raise InputError("until_success needs an env whose info has is_success or success.")
        return _Parts(settings, agent, envs, test_envs, notices)

    def run(
        self,
        path: Path,
        about: Mapping[str, Any],
        tally: Tally,
        checkpoint: Checkpoint,
        quiet: bool,
    ) -> Run:
        own = self.settings[RunSettings]
        params = {**about, **self.settings.savable(), "versions": versions()}
        with Recorder(
            path, params, own, self.agent, tally, checkpoint, self.notices, quiet
        ) as recorder:
            collector = Collector(
                self.envs,
                own.seed,
                self.settings.get(SignalSettings),
                started=tally.episodes_started,
                dropped=tally.episodes_dropped,
            )
            loop.run(self.agent, collector, self.test_envs, recorder)
            if tally.episodes_dropped:
                recorder.say(
                    f"Episodes dropped as the simulation blew up: {tally.episodes_dropped}"
                )
        solved = None if own.until_success is None else tally.solved
        return Run(labelled(self.agent, params, tally.steps), path, tally.steps, solved)


def _require_work_for(workers: int, agent: Agent, source: EnvSource) -> None:
    if source.is_instance:
        raise InputError("workers need copies of the env; pass a function that returns a new one.")
    if workers > agent.num_envs:
        raise InputError(f"workers must be at most num_envs, {agent.num_envs}, not {workers}.")


def _with_budget(settings: Settings, steps: int | str, tally: Tally) -> Settings:
    old = settings[RunSettings].steps
    settings = settings.replace(steps=steps)
    new = settings[RunSettings].steps
    if new != old:
        if new < tally.steps:
            raise InputError(f"steps is the new total, and the run already has {tally.steps:,}.")
        tally.change_budget(old)
    if tally.solved and new > tally.steps:
        tally.solved = False
        return settings.replace(until_success=None)
    return settings


def _as_json_object(env_kwargs: Any) -> dict[str, Any]:
    """The model file remembers them as JSON, so they must survive that."""
    try:
        if not isinstance(env_kwargs, Mapping):
            raise TypeError(f"they are a {type(env_kwargs).__name__}")
        json.dumps(dict(env_kwargs))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"env_kwargs must be names with JSON values ({describe(error)}); "
            "for anything else, pass a function that builds the env."
        ) from None
    return dict(env_kwargs)
