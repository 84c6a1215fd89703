"""The commands that train, and the one that says whether an env will."""

import shlex

import afterwit
from afterwit.cli import policies
from afterwit.cli.parser import CLUSTER, ENV, ENV_KWARGS, MODEL, TRAINING, Parser
from afterwit.core.errors import InputError, printable
from afterwit.core.settings import whole_number


def train(parser: Parser) -> int:
    """Train an algorithm on an env."""
    from afterwit.cli import flags
    from afterwit.config.algorithms import ALGORITHMS
    from afterwit.ranks import launch

    parser.usage = "afterwit train ALG ENV [--SETTING VALUE ...]"
    parser.add("algorithm ALG", f"{', '.join(ALGORITHMS)}, or your own Learner as module:name")
    parser.add("env ENV", ENV).required = False  # With nargs="?", a flag before it would hide it.
    parser.add("--out DIR", "the run folder [a new one under runs/]")
    parser.add(
        "--preset NAME", "a named set of settings, which the algorithm's page in the docs lists"
    )
    parser.add("--config FILE", "a TOML file of settings, or a params.json")
    parser.add("--init MODEL", f"start from the weights of {MODEL}")
    parser.add("--seeds N", "train N seeds from --seed on, in OUT/seed-K")
    parser.add_all(CLUSTER | TRAINING)
    flags.add_settings(parser)
    options = parser.parse()
    if launch.is_launchers_child():
        options.setdefault("ranks", launch.LAUNCHER)
    algorithm, env, count = (options.pop(name, None) for name in ("algorithm", "env", "seeds"))
    if count is None:
        if options.keys() & {"cluster", "cluster_options"}:
            raise InputError("A cluster trains seeds; for one run, add --seeds 1.")
        return _conclude(afterwit.train(algorithm, env, **options))
    first = whole_number("seed", options.pop("seed", 0), least=0)
    seeds = range(first, first + whole_number("seeds", count, least=1))
    runs = afterwit.train_seeds(algorithm, env, seeds=seeds, **options)
    parent = shlex.quote(str(runs[0].dir.parent))
    print(printable(f"Trained {len(runs)} seeds. See them with: afterwit plot {parent}"))
    return int(any(run.solved is False for run in runs))


def resume(parser: Parser) -> int:
    """Continue a run from its checkpoint."""
    parser.add("dir DIR", "the run folder")
    parser.add("--steps N", "a new total budget, in env steps")
    parser.add("--device auto|cpu|gpu", "where to learn from now on")
    parser.add("--rewind", "go back to the save before the last")
    parser.add("--env ENV", "the run's own env, to allow the import of its module")
    parser.add("--task MODULE:NAME", "the run's own GoalTask")
    parser.add_all(TRAINING)
    parser.epilog = "It also takes new values of train's settings, such as --learning-rate."
    options = parser.parse(any_setting=True)
    return _conclude(afterwit.resume(options.pop("dir"), **options))


def check(parser: Parser) -> int:
    """Say whether an env or logged data will train, and how to fix it if not."""
    parser.add("env ENV", ENV, nargs="?")
    parser.add("--data PATH", "logged episodes to check, as for train")
    parser.add("--observation-keys A,B", "the parts of the data to check, as for train")
    parser.add_all(ENV_KWARGS)
    parser.add("--task MODULE:NAME", "a GoalTask, as for train")
    parser.add("--tolerance X", "distance within which a goal is met")
    for name in ("achieved-goal", "desired-goal", "tip"):
        parser.add(f"--{name} PLACE", "a key, a slice or a function, as for train")
    parser.add("--success-key KEY", "key of the env's success flag in its info")
    parser.add("--control-rate HZ", "steps a second; the env is then built once, as a robot")
    parser.add("--max-action-change X", "most that an action may differ from the last")
    parser.add("--rest-action A,B", "the action that the checks start from and stay near")
    options = parser.parse()
    checkup = afterwit.check(**options)
    warned = any(finding.verdict == "warning" for finding in checkup.findings)
    outlook = "It will run, but see the warnings." if warned else "It will train."
    print(printable(f"{checkup}\n\n{outlook if checkup.ok else 'Fix the failures first.'}"))
    return 0 if checkup.ok else 1


def _conclude(run: "afterwit.Run") -> int:
    if not run.leads:  # Rank 0 speaks for all.
        return 1 if run.solved is False else 0
    target = run.policy.info["until_success"]
    done = f"{run.steps:,} steps"
    if updates := run.policy.info.get("offline_updates"):
        done = f"{updates:,} updates on the data" + f" and {done}" * bool(run.steps)
    if run.solved is None:
        print(f"Trained for {done}.")
    elif run.solved:
        print(f"Reached {100 * target:g}% success after {done}.")
        if run.confirmed:
            policies.print_score(run.confirmed)
    else:
        print(f"The budget ended at {done} without reaching {100 * target:g}% success.")
    print(printable(f"Model: {run.dir / 'model.safetensors'}\nCurve: {run.dir / 'curve.png'}"))
    return 1 if run.solved is False else 0
