"""Searching settings with Optuna, and scoring the best on fresh seeds."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from afterwit.config.sources import read_config
from afterwit.core import sharing
from afterwit.core.errors import Error, InputError, describe, require_packages
from afterwit.core.files import read_text, write_whole
from afterwit.formats import folder, headers
from afterwit.formats.trust import check
from afterwit.tools import jobs
from afterwit.tools.arguments import MOST_SEEDS, as_json, count
from afterwit.tools.cluster import Cluster
from afterwit.tools.table import table

_MOST_TRIALS = 100_000
_AT_ONCE = 8  # On a cluster. Trials that start together cannot learn from each other.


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
    env: str | None,
    space: Mapping[str, Any] | str | os.PathLike[str],
    trials: int | str = 20,
    *,
    out: str | os.PathLike[str] | None = None,
    seeds: int | str = 3,
    cores: int | str | None = None,
    y: str | None = None,
    lower_is_better: bool = False,
    quiet: bool = False,
    cluster: str | None = None,
    cluster_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Sweep:
    """Searches settings, prunes poor trials, and reruns the best. The same call carries on.

    Args:
        algorithm: A name, or a `Learner` of your own as module:name.
        env: A Gymnasium id, or module:Id; None for a sweep on `data` alone.
        space: A TOML file or a dict, which gives each searched setting a list of choices or a
            table with `low`, `high`, and perhaps `log` or `step`.
        trials: How many trials there are in all.
        out: The sweep's folder; by default runs/sweep-ALGORITHM-ENV.
        seeds: On how many fresh seeds the best settings are rerun.
        cores: How many trials run at once; by default one for each free core, or 8 on a cluster.
        y: What is scored, as for `table`.
        lower_is_better: Whether `y` is a cost, such as a distance.
        quiet: Show nothing on the terminal.
        cluster: "slurm" to run each trial and rerun in a job of its own; see docs/cluster.md.
        cluster_options: What each job asks for, such as `{"partition": "cpu", "time": 120}`.
        **settings: What all trials share: any keyword of `train` that JSON can hold.
    """
    require_packages("A sweep", "optuna")
    from afterwit.tools.sweep.search import Search
    from afterwit.tools.sweep.trials import STORAGE_ERRORS, find_best, rerun

    if not isinstance(space, Mapping):
        file, space = Path(space), read_config(Path(space))
        check(file, space, trust=settings.get("trust", False), env=env)
    asked = as_json("A sweep", [algorithm, env, dict(space), settings, y, lower_is_better])
    name = re.sub(r"[^\w.-]", "_", f"sweep-{algorithm}-{env or 'data'}")
    path = Path("runs", name) if out is None else Path(out)
    counts = count("trials", trials, _MOST_TRIALS), count("seeds", seeds, MOST_SEEDS)
    search = Search(*asked, path, *counts, quiet)  # type: ignore[call-arg]
    search.check()
    slurm = Cluster.of(cluster, cluster_options, path, quiet, _AT_ONCE if cores is None else cores)
    where = slurm or jobs.choose_cores(cores)
    folder.require_free(path)
    with folder.locked(folder.create(path, algorithm, env)):
        saved, asked = path / "sweep.json", sharing.shareable(asked)
        with headers.reading(saved):
            if saved.exists() and sharing.shareable(json.loads(read_text(saved))) != asked:
                raise InputError(f"{path} holds a sweep with other arguments; choose another out.")
        write_whole(saved, json.dumps(asked).encode())
        jobs.say(f"Sweeping in {path}, {jobs.in_words(where)}.", quiet)
        try:
            study, trial = find_best(search, where)
            best = search.settings_of(trial.params)
            text = json.dumps(sharing.shareable(best), indent=2)
            write_whole(path / "best.json", f"{text}\n".encode())
            reruns = rerun(search, trial, where)
        except STORAGE_ERRORS as error:
            raise Error(f"Could not write to {path} ({describe(error)}).") from error
    return Sweep(best, table(reruns, y=y, lower_is_better=lower_is_better), study, path)
