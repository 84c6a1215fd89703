"""Starting and resuming runs. All input is checked before anything is written."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from afterwit.algorithms.learner import Learner
from afterwit.config import algorithms, learner_fields
from afterwit.config.algorithms import Algorithm
from afterwit.config.run_settings import RunSettings
from afterwit.config.sources import (
    ABOUT_THE_RUN,
    IF_ANY,
    OF_A_LEARNER,
    read_config,
    resolve,
    with_later_settings,
)
from afterwit.core import code
from afterwit.core.errors import InputError, describe
from afterwit.core.steps import Episode
from afterwit.envs import games
from afterwit.envs.make import EnvLike, EnvSource
from afterwit.formats import folder, headers
from afterwit.formats.checkpoint import Checkpoint
from afterwit.formats.trust import check, remember
from afterwit.goals.task import GoalTask
from afterwit.ranks import launch
from afterwit.run import eval_env as eval_envs
from afterwit.run import models
from afterwit.run.counters import Counters
from afterwit.run.report import Callback
from afterwit.training import changes, fine_tuning, logged_data, schedules
from afterwit.training.job import Job, load_init
from afterwit.training.job import Run as Run

PathLike = str | os.PathLike[str]


def train(
    algorithm: str | Learner,
    env: EnvLike | None = None,
    *,
    out: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    init: PathLike | None = None,
    callback: Callback | None = None,
    quiet: bool = False,
    trust: bool = False,
    eval_env: EnvLike | None = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Run:
    """Trains `algorithm` on `env`: a Gymnasium id, a function that returns a new env, or one env.

    It also takes a Gymnasium vector env, or a VecEnv of Stable-Baselines3.

    Args:
        algorithm: A name such as "her" or "ppo", or a `Learner` of your own.
        env: What to train on. With `data`, iql and bc need it only for tests and fine-tuning.
        out: The run folder; by default a new one under runs/.
        preset: A named set of settings, such as "paper".
        config: A TOML file of settings, or a run's params.json.
        env_kwargs: Arguments for `gymnasium.make`.
        init: A model whose network, weights and normalisers the run starts from.
        callback: Gets a `Report` at each row of the logs, and stops the run by returning True.
        quiet: Show no progress on the terminal.
        trust: Let `config` import code that came with it, and unpickle demonstrations.
        eval_env: What tests are played on, if not `env`.
        eval_env_kwargs: Its arguments. Under the id of `env`, they go on top of `env_kwargs`.
        **settings: `steps`, `seed`, `until_success`, `gamma`, `task` (a `GoalTask`) and the
            rest; see docs/settings.md.
    """
    if joins := settings.get("ranks") == launch.LAUNCHER:
        del settings["ranks"]
    settings = schedules.moved_to_schedule(settings)
    from_file: dict[str, Any] = {}
    if config is not None:
        from_file = headers.Params(read_config(Path(config)), Path(config), trust=trust)
        replaced = {"env", "learner", *settings, *([] if env_kwargs is None else ["env_kwargs"])}
        used = {name: value for name, value in from_file.items() if name not in replaced}
        check(Path(config), used, trust=trust, env=env)
        _check_eval_env(Path(config), from_file, trust, eval_env or env)
        if not trust:
            from_file.pop("unpickle_demos", None)  # If there are pickles, their reader says so.
    remember({**settings, "env": env, "learner": algorithm})
    remember({"env": eval_env})
    of_file = [from_file.pop(name, None) for name in ("eval_env", "eval_env_kwargs")]
    eval_env = of_file[0] if eval_env is None else eval_env
    eval_kwargs = _as_json_object(
        (of_file[1] or {}) if eval_env_kwargs is None else eval_env_kwargs
    )
    chosen = algorithms.find(algorithm, {**from_file, **settings})
    chosen, settings = learner_fields.applied(chosen, settings)
    about = _about_the_learner(algorithm, chosen.learner)
    of_init = (
        None
        if init is None
        else fine_tuning.network_settings(load_init(init, {**from_file, **settings}))
    )
    file_kwargs = from_file.pop("env_kwargs", {})
    env = logged_data.no_env if env is None else env
    source = EnvSource(env, _as_json_object(file_kwargs if env_kwargs is None else env_kwargs))
    source, resolved = source.prepared(
        resolve(about["algorithm"], chosen, source, preset, from_file, settings, of_init)
    )
    tested = eval_envs.source_of(source, eval_env, eval_kwargs)
    if tested and "eval_episodes" not in {**from_file, **settings}:  # A vector env implies none.
        episodes = resolved[RunSettings].eval_episodes or RunSettings.eval_episodes
        resolved = resolved.replace(eval_episodes=episodes)
    about |= {"env": source.id, "env_kwargs": source.kwargs, **eval_envs.about(tested, eval_kwargs)}
    about |= {"preset": preset, "init": None if init is None else str(init)}
    path = None if out is None else Path(out)
    job = Job(chosen, source, resolved, about, path, _checked(callback), quiet, joins)
    return dataclasses.replace(job, eval_source=tested).start()


def resume(
    dir: PathLike,
    *,
    steps: int | str | None = None,
    env: EnvLike | None = None,
    network: Any = None,
    hindsight: Any = None,
    device: str | None = None,
    rewind: bool = False,
    callback: Callback | None = None,
    quiet: bool = False,
    trust: bool = False,
    learner: Learner | None = None,
    task: GoalTask | str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env: EnvLike | None = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Run:
    """Continues the run in `dir` from its checkpoint, or starts it over if it never made one.

    Args:
        dir: The run folder.
        steps: A new total budget. A run that until_success or max_seconds ended then trains on.
        env: The env, or the function that builds it, if the run was not given an id.
        network: The network of your own that the run was given, if any.
        hindsight: The function for choosing goals that the run was given, if any.
        device: Where to learn from now on.
        rewind: Go back to the save before the last, if that is damaged.
        callback: Gets a `Report` at each row of the logs, and stops the run by returning True.
        quiet: Show nothing on the terminal.
        trust: Let the run import code that came with it, and unpickle demonstrations.
        learner: The `Learner` of your own that the run was given, if any.
        task: The `GoalTask` that the run was given as an object, if any.
        env_kwargs: New arguments for the training env, on top of the run's own.
        eval_env_kwargs: New arguments for the test env, on top of the run's own.
        eval_env: A new test env, or the run's own if that has no id.
        **settings: New values of any that the checkpoint does not depend on.
    """
    path, settings = Path(dir), schedules.moved_to_schedule(settings)

    def params_on_disk() -> dict[str, Any]:
        if folder.has_no_checkpoint(path) and (path / folder.PARAMS).is_file():
            return read_config(path / folder.PARAMS)
        header = Checkpoint(path / folder.CHECKPOINT, rewind=rewind).header()
        _require_numbers(Counters(**header["tally"]), header["params"]["steps"])
        return dict(header["params"])

    file = path / (folder.PARAMS if folder.has_no_checkpoint(path) else folder.CHECKPOINT)
    with headers.reading(file):
        params = headers.Params(launch.read_params(params_on_disk, path), file, trust=trust)
        about = {name: params[name] for name in ABOUT_THE_RUN}
        about |= {name: params[name] for name in IF_ANY if name in params}
    if isinstance(env, str) and params["env"] not in (None, env):
        raise InputError(f"This run is on {params['env']}; to carry it over to {env}, use init.")
    if "learner" in params:
        about |= {name: params.get(name) for name in OF_A_LEARNER}
        chosen = _own_learner(learner, about, file, trust)
    elif learner is not None:
        raise InputError(f"This run is {params['algorithm']}'s, so it takes no learner.")
    else:
        chosen = algorithms.find(params["algorithm"].partition(":")[0], params)
    saved = {name: value for name, value in params.items() if name not in about}
    functions = {"network": network, "hindsight": hindsight, "task": task}
    unnamed = {name: saved.get(name) for name, again in functions.items() if again is None}
    unnamed |= {name: saved.get(name) for name in ("schedule", "curriculum") - settings.keys()}
    check(file, unnamed, trust=trust, env=env)
    _check_eval_env(file, params, trust, eval_env or env)
    for name, again in functions.items():
        if again is not None and again != saved.get(name):
            if name not in saved:
                raise InputError(f"{params['algorithm']} has no setting {name}.")
            was_function = saved[name] == code.UNSAVED or code.is_function(saved[name])
            if was_function and code.is_function(again):
                saved[name] = again
            elif name == "hindsight" and not code.is_function(again):
                settings[name] = again
            else:
                raise InputError(f"This run's {name} is {saved[name]}, and cannot be changed.")
    saved |= {name: v for name, v in {"steps": steps, "device": device}.items() if v is not None}
    resolved, changed = changes.applied(chosen, with_later_settings(chosen, saved), settings)

    if env is None and params.get("without_env"):
        env = logged_data.no_env
    source, before = models.env_of(params, env), dict(about)
    if env_kwargs:
        for name in env_kwargs.keys() & games.TWINS.values() if source.game else ():
            raise InputError(f"{name} prepares this run's game, and cannot be changed.")
        about["env_kwargs"] = {**source.kwargs, **_as_json_object(env_kwargs)}
        source = dataclasses.replace(source, kwargs=about["env_kwargs"])
    is_new_id = isinstance(eval_env, str) and eval_env != about.get("eval_env")
    eval_kwargs = {} if is_new_id else about.get("eval_env_kwargs", {})
    eval_kwargs = eval_kwargs | _as_json_object(eval_env_kwargs or {})
    tested = eval_envs.source_of(source, eval_env or about.get("eval_env"), eval_kwargs)
    about |= eval_envs.about(tested, eval_kwargs)
    changed |= {n: [before.get(n), v] for n, v in about.items() if v != before.get(n, {})}

    job = Job(chosen, source, resolved, about, path, _checked(callback), quiet)
    job = dataclasses.replace(job, may_unpickle=trust, eval_source=tested, changed=changed)
    return dataclasses.replace(job, resumes=True, rewinds=rewind, extends=steps is not None).start()


def _check_eval_env(file: Path, values: Mapping[str, Any], trust: bool, named: Any) -> None:
    tested = {"env": values.get("eval_env"), "env_kwargs": values.get("eval_env_kwargs")}
    check(file, tested, trust=trust, env=named)


def _about_the_learner(algorithm: str | Learner, learner: Learner) -> dict[str, Any]:
    if isinstance(algorithm, str) and ":" not in algorithm:
        return {"algorithm": algorithm}
    fields = {n: v for n, v in vars(learner).items() if isinstance(v, int | float | str | None)}
    reference = algorithm if isinstance(algorithm, str) else code.UNSAVED
    return {"algorithm": type(learner).__name__, "learner": reference, "learner_fields": fields}


def _own_learner(
    given: Learner | None, about: Mapping[str, Any], file: Path, trust: bool
) -> Algorithm:
    if given is None:
        if not code.is_function(about["learner"]):
            raise InputError(
                f"This run's learner, {about['algorithm']}, is your own; pass it as learner."
            )
        check(file, {"learner": about["learner"]}, trust=trust)
    chosen = algorithms.find(given or about["learner"])
    if given is None:
        chosen, _ = learner_fields.applied(chosen, about["learner_fields"] or {})
    now = _about_the_learner(chosen.learner, chosen.learner)
    for name in ("algorithm", "learner_fields"):
        if now[name] != about[name]:
            raise InputError(f"This run's learner has {about[name]}, not {now[name]}.")
    return chosen


def _require_numbers(counters: Counters, budget: Any) -> None:
    counts = [
        vars(counters)[name] for name, v in vars(Counters()).items() if isinstance(v, int | float)
    ]
    logged = [v for row in (*counters.rows, *counters.unreported_metrics) for v in row.values()]
    logged += [v for one in counters.unreported_episodes for v in Episode(*one)[:3]]
    for value in (budget, counters.log_bytes or 0, *counts, *logged, *(counters.best or ())):
        if not isinstance(value, int | float):
            raise TypeError(f"{value!r} is no number")


def _checked(callback: Callback | None) -> Callback | None:
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of a Report, not {type(callback).__name__}.")
    return callback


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
