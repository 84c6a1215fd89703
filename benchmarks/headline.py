"""Times `afterwit train her ENV --steps N` on two idle cores, and scores the policy that it saves.

The clock covers the whole command, from an empty compilation cache. The score is over 200 fresh
episodes of the stock env.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import afterwit
from benchmarks import measure, suite

STEPS = {"FetchPush-v4": 16_000, "FetchPickAndPlace-v4": 24_000}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.headline", description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106))
    parser.add_argument("--out", type=Path, default=Path("headline.csv"))
    arguments, machine = parser.parse_args(), measure.use_two_cores()
    for env in arguments.envs:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as out:
                flags = f"--steps {STEPS[env]} --seed {seed} --quiet --out".split()
                command = [sys.executable, "-m", "afterwit", "train", "her", env, *flags, out]
                timing = measure.time_command(command)
                success = measure.stock_success(afterwit.load(out).act, env, episodes=200)
            row = {"env": env, "machine": machine, "seed": seed, "steps": STEPS[env]}
            stock_steps = round(measure.stock_steps(timing.seconds, timing.stock_step_ms))
            scores = {"stock_steps": stock_steps, "success": success}
            suite.add_row(arguments.out, row | vars(timing) | scores)


if __name__ == "__main__":
    main()
