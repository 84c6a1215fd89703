"""Searching settings with Optuna, and scoring the best on fresh seeds."""

import contextlib
import dataclasses
import importlib.util
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from afterwit.config import algorithms, learner_fields
from afterwit.config.sources import read_config, resolve
from afterwit.core.errors import Error, InputError, describe, printable
from afterwit.core.files import write_whole
from afterwit.core.settings import whole_number
from afterwit.envs.make import EnvSource
from afterwit.formats import folder
from afterwit.formats.trust import check
from afterwit.tools.jobs import Job, choose_cores, run_jobs
from afterwit.tools.table import table

if TYPE_CHECKING:
    from afterwit.tools.sweep.trials import Search

_NOT_SETTINGS = ("preset", "config", "init", "env_kwargs", "eval_env", "eval_env_kwargs", "trust")


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """A finished sweep.

    Attributes:
        best: The searched settings of the best trial, as keywords for `train`.
        table: What `table` gives for those settings on the fresh seeds.
        study: The Optuna study, with every trial.
        dir: The sweep's folder.
    """

    best: dict[str, Any]
    table: pd.DataFrame
    study: Any
    dir: Path


def sweep(
    algorithm: str,
    env: str,
    space: Mapping[str, Any] | str | os.PathLike[str],
    trials: int | str = 20,
    *,
    out: str | os.PathLike[str] | None = None,
    seeds: int | str = 3,
    cores: int | str | None = None,
    y: str | None = None,
    lower_is_better: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Sweep:
    """Searches settings, prunes poor trials, and reruns the best. The same call carries on.

    Args:
        algorithm: A name, or a `Learner` of your own as module:name.
        env: A Gymnasium id, or module:Id.
        space: A TOML file or a dict, which gives each searched setting a list of choices or a
            table with `low`, `high`, and perhaps `log` or `step`.
        trials: How many trials there are in all.
        out: The sweep's folder; by default runs/sweep-ALGORITHM-ENV.
        seeds: On how many fresh seeds the best settings are rerun.
        cores: How many trials run at once; by default one for each free core.
        y: What is scored, as for `table`.
        lower_is_better: Whether `y` is a cost, such as a distance.
        quiet: Show nothing on the terminal.
        **settings: What all trials share: any keyword of `train` that JSON can hold.
    """
    if not importlib.util.find_spec("optuna"):
        raise InputError("Sweeps need an extra package; run: pip install optuna")
    from afterwit.tools.sweep.trials import Search, Worker

    entries = space if isinstance(space, Mapping) else read_config(Path(space))
    try:
        asked = json.loads(json.dumps([algorithm, env, entries, settings], default=os.fspath))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A sweep takes only what JSON can hold; name code as module:name ({describe(error)})."
        ) from None
    name = "".join(c if c.isalnum() or c in "-." else "_" for c in f"sweep-{algorithm}-{env}")
    path = Path("runs", name) if out is None else Path(out)
    counts = (whole_number(n, v, least=1) for n, v in {"trials": trials, "seeds": seeds}.items())
    search = Search(*asked, y, lower_is_better, str(path), *counts)  # type: ignore[call-arg]
    _check(search, None if isinstance(space, Mapping) else Path(space))
    chosen = choose_cores(None if cores is None else whole_number("cores", cores, least=1))

    def say(line: str) -> None:
        if not quiet:
            print(printable(line), file=sys.stderr)

    folder.require_free(path)
    with folder.locked(folder.create(path, algorithm, env)):
        saved, text = path / "sweep.json", json.dumps([*asked, y, lower_is_better], sort_keys=True)
        worker = Worker(search, say) if not saved.exists() or saved.read_text() == text else None
        if worker is None:
            raise InputError(f"{path} holds a sweep with other arguments; choose another out.")
        write_whole(saved, text.encode())
        say(f"Sweeping in {path}, on {len(chosen)} of the cores.")
        for phase, most in {"run_trials": search.trials, "run_reruns": search.seeds}.items():
            if min(len(chosen), most) > 1:
                _in_processes(search, phase, chosen, most, say)
            getattr(worker, phase)()  # After those, only what a crash has left.
            best = search.space().settings(worker.best().params)
            write_whole(path / "best.json", (json.dumps(best, indent=2) + "\n").encode())
        scores = table(list(worker.reruns()), y=y, lower_is_better=lower_is_better)
    return Sweep(best, scores, worker.study, path)


def _check(search: "Search", file: Path | None) -> None:
    """Refuses what would fail in every trial, before anything is written."""
    shared, algorithm = search.settings, search.algorithm
    source = EnvSource(search.env, shared.get("env_kwargs") or {})
    for name in shared.keys() & search.entries.keys():
        if name != "env_kwargs":
            raise InputError(f"{name} is both set and searched.")
    with source.opened():
        for corner in search.space().corners():
            if file:
                check(file, corner, trust=shared.get("trust", False))
            given = {n: v for n, v in (shared | corner).items() if n not in _NOT_SETTINGS}
            chosen, given = learner_fields.applied(algorithms.find(algorithm, given), given)
            resolve(algorithm, chosen, source, (shared | corner).get("preset"), {}, given)
    keys = shared.get("info_keys") or ()
    known = ["success", "return", *(keys.split(",") if isinstance(keys, str) else keys)]
    if search.y not in (None, *known) and "/" not in str(search.y) and not shared.get("config"):
        raise InputError(f"y must be {', '.join(known)} or a column; see info_keys.")


def _in_processes(search: "Search", phase: str, cores: list[int], most: int, say: Any) -> None:
    command = [sys.executable, "-m", "afterwit.tools.sweep.trials", phase, json.dumps(vars(search))]
    log = Path(search.out, "output.txt")
    log.touch()
    with log.open(errors="replace") as lines:
        lines.read()

        def relay() -> None:
            for line in lines:
                say(line.rstrip())

        with contextlib.closing(
            run_jobs([Job(command, log)] * min(len(cores), most), cores, relay)
        ) as endings:
            codes = [code for _, code in endings]
        relay()
    if all(codes):
        raise Error(f"Every worker failed; see {log}. The same command carries on.")
