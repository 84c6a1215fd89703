"""What every `learn` and script does: translate, train in the core, and wrap the policy."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import afterwit
from afterwit.baselines import logger
from afterwit.baselines.translation.envs import adapt
from afterwit.baselines.translation.model import Model, read
from afterwit.baselines.translation.plan import Dialect, Plan
from afterwit.baselines.translation.reporter import Reporter
from afterwit.config.algorithms import find
from afterwit.config.sources import resolve
from afterwit.core.errors import InputError
from afterwit.core.settings import whole_number
from afterwit.envs.make import EnvSource
from afterwit.formats.policy import Policy
from afterwit.ranks.group import ALONE
from afterwit.ranks.launch import launchers_size
from afterwit.training.parts import Parts


def learn(dialect: Dialect, env: Any, total_timesteps: Any, old: Mapping[str, Any]) -> Model:
    return carry_out(planned(dialect, env, total_timesteps, old))


def planned(
    dialect: Dialect,
    env: Any,
    total_timesteps: Any,
    old: Mapping[str, Any],
    ranks: int | None = None,
    like: str | None = None,
) -> Plan:
    """Baselines counts for each rank, and the core over all. `like` is an id for the defaults."""
    adapted = adapt(env, takes_vectors=dialect.takes_vectors)
    plan = Plan(dialect, adapted, old, ranks or launchers_size())
    if plan.ranks > 1:
        if adapted.is_instance:
            raise InputError("Under MPI, env must be an id or a function that builds one env.")
        plan.new["ranks"] = plan.ranks
    if like is not None:
        theirs = plan.preset_for(like)
        plan.new |= {name: value for name, value in theirs.items() if value != plan.defaults[name]}
    # Ranks must agree on the seed, and what they draw would differ.
    plan.new["seed"] = plan.take(
        "seed", 0 if launchers_size() > 1 else np.random.randint(2**31 - 1)
    )
    plan.own["load_path"] = plan.take("load_path")
    if "num_envs" in plan.defaults:
        count = adapted.count or plan.count("num_env")
        plan.new["num_envs"], plan.own["has_num_env"] = (count or 1) * plan.ranks, bool(count)
    plan.new["steps"] = total_timesteps
    if total_timesteps is not None:
        plan.new["steps"] = whole_number("total_timesteps", total_timesteps, least=0) * plan.ranks
    dialect.translate(plan)
    plan.finish()
    if plan.new["steps"] is None:
        raise InputError("total_timesteps must be given.")
    return plan


def carry_out(plan: Plan) -> Model:
    network, normaliser = plan.new.get("network"), plan.env.normaliser
    start = plan.own["load_path"]
    if (kept := plan.own.get("checkpoint_path")) and Path(kept, "model").is_file():
        start = Path(kept, "model")
    loaded = None if start is None else read(start, network, normaliser)
    if plan.own.get("init_fn"):
        plan.own["init_fn"]()
    try:
        policy = _trained(plan, start) if plan.new["steps"] else loaded or _untrained(plan)
    except InputError as error:
        renamed = [
            f"{new} is {old} in Baselines"
            for new, old in plan.origins.items()
            if new != old and re.search(rf"\b{new}\b", str(error))
        ]
        if not renamed:
            raise
        raise InputError(f"{str(error).rstrip('.')} ({'; '.join(renamed)}).") from None
    return Model(policy, normaliser, network)


def _trained(plan: Plan, start: Any) -> Policy:
    log = logger.get_current()
    reporter = Reporter(plan, log)
    run = afterwit.train(
        plan.dialect.algorithm,
        plan.env.env,
        out=log.next_run_folder(),
        preset=plan.dialect.preset,
        init=None if start is None else Path(start).expanduser(),
        callback=reporter,
        quiet=True,
        action_mask="none",  # Its models are asked for actions with observations alone.
        **plan.new,
    )
    return reporter.best or run.policy


def _untrained(plan: Plan) -> Policy:
    algorithm, source = plan.dialect.algorithm, EnvSource(plan.env.env)
    chosen, given = find(algorithm, plan.new), plan.new | {"steps": 1, "action_mask": "none"}
    source, settings = source.prepared(
        resolve(algorithm, chosen, source, plan.dialect.preset, {}, given)
    )
    with contextlib.ExitStack() as stack:
        parts = Parts.build(stack, chosen, source, settings, ALONE)
        about = {"algorithm": algorithm, "env": source.id, "steps": 0}
        return Policy(parts.driver.test_actor(), {}, parts.settings.savable() | about)
