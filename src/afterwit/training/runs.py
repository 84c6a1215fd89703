"""Starting and resuming runs. All input is checked before anything is written."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from afterwit.algorithms.learner import Learner
from afterwit.config import algorithms, learner_fields
from afterwit.config.algorithms import Algorithm
from afterwit.config.run_settings import RunSettings
from afterwit.config.sources import ABOUT_THE_RUN, IF_ANY, read_config, resolve, with_later_settings
from afterwit.core import code, sharing
from afterwit.core.errors import InputError
from afterwit.envs import games
from afterwit.envs.make import EnvLike, EnvSource
from afterwit.formats import folder, headers
from afterwit.formats.checkpoint import Checkpoint
from afterwit.formats.trust import check, remember
from afterwit.goals.task import GoalTask, as_settings
from afterwit.ranks import launch
from afterwit.run import env_choice
from afterwit.run.counters import Counters
from afterwit.run.report import Callback
from afterwit.training import changes, fine_tuning, logged_data, schedules
from afterwit.training.job import Job, Resuming
from afterwit.training.job import Run as Run

PathLike = str | os.PathLike[str]
# A run that differs from its config only in these is the same variant.
_INCIDENTAL = {"seed", "workers", "device", "log_formats", "info_keys", "checkpoint_seconds"}
_INCIDENTAL |= {"save_interval", "video_interval", "video_length"}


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
        env_kwargs: Arguments for `gymnasium.make`, on top of any that `config` has for this env.
        init: A model whose network, weights and normalisers the run starts from; by default
            that of `config`, and "" for none.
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
    settings = as_settings(schedules.moved_to_schedule(settings))
    own_env: dict[str, Any] = {"env": env if isinstance(env, str) else None}
    if not isinstance(env, str | None):
        own_env["env_function"] = code.identity(env)
    from_file, notices = dict[str, Any](), list[str]()
    if config is not None:
        replaced = {"env", "learner", *settings, *["eval_env"] * (eval_env is not None)}
        from_file, notices = _config_for(Path(config), own_env, replaced, trust, env)
    remember({**settings, "env": env, "eval_env": eval_env, "learner": algorithm})
    saved = {n: from_file.pop(n) for n in (*env_choice.NAMES, "init") if n in from_file}
    about = env_choice.of_a_run(saved | own_env, env_kwargs, eval_env, eval_env_kwargs)
    about["init"] = (saved.get("init") if init is None else str(init)) or None
    fields = (from_file.pop("learner_fields", None) or {}) if isinstance(algorithm, str) else {}
    used = {n: v for n, v in (fields | from_file).items() if n not in (*settings, *IF_ANY)}
    sharing.require_whole(used | {"init": about["init"]})
    sharing.require_whole(about["env_kwargs"], "env_kwargs")

    chosen = algorithms.find(algorithm, from_file | settings)
    chosen, from_file = learner_fields.applied(learner_fields.applied(chosen, fields)[0], from_file)
    given, (chosen, settings) = settings, learner_fields.applied(chosen, settings)
    about = _about_the_learner(algorithm, chosen.learner) | about
    about["preset"] = preset or ("versions" in from_file and from_file.get("preset")) or None
    start = about["init"] and fine_tuning.load(about["init"], from_file | settings)
    of_init = fine_tuning.network_settings(start) if start else None
    if start and env is not None:
        about |= fine_tuning.action_bounds(start)
    source = EnvSource(logged_data.no_env if env is None else env, about["env_kwargs"])
    source, resolved = source.prepared(
        resolve(about["algorithm"], chosen, source, preset, from_file, settings, of_init)
    )
    if "eval_env" in about and "eval_episodes" not in from_file | settings:
        episodes = resolved[RunSettings].eval_episodes  # A vector env implies none.
        resolved = resolved.replace(eval_episodes=episodes or RunSettings.eval_episodes)
    if settings.get("label"):
        about["own_label"] = True
    elif from_file.get("label"):
        old, new = fields | from_file | saved, given | resolved.savable() | about
        compared = (given.keys() | saved.keys()) & (old.keys() - _INCIDENTAL)
        compared |= {"eval_env"} if "versions" in old else set()
        if not all(sharing.matches(old.get(n), new.get(n)) for n in compared):
            resolved = resolved.replace(label="")  # Or a table would pool it with its config's run.
    tested = _test_env(about | resolved.savable(), eval_env)
    path = None if out is None else Path(out)
    return Job(
        chosen, source, tested, resolved, about, path, callback, quiet, notices, joins
    ).start()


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
        env_kwargs: New arguments for the training env, on top of the run's own. A secret among
            those is not saved, and must be given again.
        eval_env_kwargs: New arguments for the test env, on top of the run's own.
        eval_env: A new test env, or the run's own if that has no id.
        **settings: New values of any that the checkpoint does not depend on.
    """
    settings = as_settings(schedules.moved_to_schedule(settings) | {"task": task})
    path, task = Path(dir), settings.pop("task", None)

    def params_on_disk() -> dict[str, Any]:
        if folder.has_no_checkpoint(path) and (path / folder.PARAMS).is_file():
            return read_config(path / folder.PARAMS)
        header = Checkpoint(path / folder.CHECKPOINT, rewind=rewind).header()
        Counters.of(header)
        return dict(header["params"])

    file = path / (folder.PARAMS if folder.has_no_checkpoint(path) else folder.CHECKPOINT)
    with headers.reading(file):
        params = sharing.restored(launch.read_params(params_on_disk, path))
        params = headers.Params(params, file, trust=trust)
        before = {name: params[name] for name in ABOUT_THE_RUN}
        before |= {name: params[name] for name in IF_ANY if name in params}
    if isinstance(env, str) and params["env"] and not env_choice.is_same(env, params["env"]):
        raise InputError(f"This run is on {params['env']}; to carry it over to {env}, use init.")
    saved = {name: value for name, value in params.items() if name not in before}
    saved |= {name: settings.pop(name) for name in sharing.withheld(saved) if name in settings}
    functions = {"network": network, "hindsight": hindsight, "task": task}
    named = functions | {"learner": learner, "env": env, "eval_env": eval_env}
    replaced = {*settings, "unpickle_demos", *(name for name in named if named[name] is not None)}
    check(file, {n: params[n] for n in params.keys() - replaced}, trust=trust, env=env)
    if "learner" in params:
        chosen, settings = _own_learner(learner, before, settings)
    elif learner is not None:
        raise InputError(f"This run is {params['algorithm']}'s, so it takes no learner.")
    else:
        chosen = algorithms.find(params["algorithm"].partition(":")[0], params)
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

    about = {n: v for n, v in before.items() if n not in env_choice.NAMES}
    about |= env_choice.of_a_run(before, env_kwargs, eval_env, eval_env_kwargs)
    for name in ("env_kwargs", "eval_env", "eval_env_kwargs"):
        if not sharing.matches(before.get(name, {}), about.get(name, {})):
            changed[name] = [before.get(name), about.get(name)]
    if env is None and params.get("without_env"):
        env = logged_data.no_env
    if env_kwargs and not isinstance(env, str | None):
        raise InputError("env_kwargs need an env id; pass them where you build the env.")
    about |= {"own_label": True} if "label" in changed else {}
    source = env_choice.source(about | saved, env, for_tests=False)
    for name in _differing(*changed.get("env_kwargs", [{}, {}])) if source.game else ():
        if name in games.TWINS.values():
            raise InputError(f"{name} prepares this run's game, and cannot be changed.")
    needed = resolved.savable() | {"init": about["init"]}
    if file.name == folder.CHECKPOINT:  # It has begun, and may have its own copy of its data.
        has_copy = (path / folder.DATA).exists() or (path / folder.DEMOS).exists()
        needed |= dict.fromkeys(["init", "data", "demos"] if has_copy else ["init"])
    sharing.require_whole(needed)
    new_arguments = None if env_kwargs is None else _differing(before["env_kwargs"], env_kwargs)
    resuming = Resuming(changed, new_arguments, rewind, steps is not None, trust)
    tested = _test_env(about | saved, eval_env)
    return Job(
        chosen, source, tested, resolved, about, path, callback, quiet, [], False, resuming
    ).start()


def _config_for(
    file: Path, own_env: Mapping[str, Any], replaced: set[str], trust: bool, env: Any
) -> tuple[dict[str, Any], list[str]]:
    """What the file says that holds for a run on `own_env`, and notices of what does not."""
    values = dict(headers.Params(sharing.restored(read_config(file)), file, trust=trust))
    notices = []
    if "versions" in values:  # A run's params.json, which names its own env.
        theirs, function = values.pop("env", None), own_env.get("env_function")
        is_same = theirs == own_env["env"] and values.get("env_function", function) == function
        if not (is_same or env_choice.is_same(own_env["env"], theirs)):
            left = [n for n in env_choice.NAMES if values.pop(n, None) and "function" not in n]
            notices += [f"The config is that of another env, so its {n} is not used." for n in left]
            values["label"] = ""
    if not trust:
        values.pop("unpickle_demos", None)  # If there are pickles, their reader says so.
    check(file, {name: values[name] for name in values.keys() - replaced}, trust=trust, env=env)
    return values, notices


def _test_env(params: Mapping[str, Any], given: EnvLike | None) -> EnvSource | None:
    return env_choice.source(params, given) if "eval_env" in params else None


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [name for name in new if name not in old or not sharing.matches(old[name], new[name])]


def _about_the_learner(algorithm: str | Learner, learner: Learner) -> dict[str, Any]:
    if isinstance(algorithm, str) and ":" not in algorithm:
        return {"algorithm": algorithm}
    fields = {n: v for n, v in vars(learner).items() if isinstance(v, int | float | str | None)}
    reference = algorithm if isinstance(algorithm, str) else code.UNSAVED
    return {"algorithm": type(learner).__name__, "learner": reference, "learner_fields": fields}


def _own_learner(
    given: Learner | None, about: Mapping[str, Any], settings: dict[str, Any]
) -> tuple[Algorithm, dict[str, Any]]:
    """Also returns the settings without those that fill in a withheld field."""
    if given is None and not code.is_function(about["learner"]):
        raise InputError(
            f"This run's learner, {about['algorithm']}, is your own; pass it as learner."
        )
    chosen, fields = algorithms.find(given or about["learner"]), about.get("learner_fields") or {}
    again = {name: settings[name] for name in settings.keys() & fields.keys() - chosen.names}
    if given is None:  # A withheld field needs no asking for if the learner has its own value.
        own = {n: v for n, v in vars(chosen.learner).items() if n in sharing.withheld(fields) and v}
        sharing.require_whole(values := fields | own | again)
        chosen, _ = learner_fields.applied(chosen, values)
    now = _about_the_learner(chosen.learner, chosen.learner)
    for name in ("algorithm", "learner_fields"):
        if not sharing.matches(about.get(name), now[name]):
            has, other = sharing.shareable([about.get(name), now[name]])
            raise InputError(f"This run's learner has {has}, not {other}.")
    return chosen, {name: value for name, value in settings.items() if name not in again}
