"""Compares the weights of short seeded runs between a commit and the working tree.

A refactoring should print differences of 0, or of rounding. Both sides run on this machine,
because a seed repeats exactly only on one kind of processor.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import afterwit
from benchmarks import runner
from benchmarks.measures import data
from benchmarks.tasks import ROOT, Task

_TRAIN = """
import json, sys, afterwit
for name, algorithm, env, settings in json.loads(sys.argv[1]):
    afterwit.train(algorithm, env, out=name, quiet=True, **settings)
"""


def show(commit: str, cases: Sequence[Task]) -> None:
    runs = json.dumps([[one.name, one.algorithm, one.env, data.arguments(one)] for one in cases])
    with tempfile.TemporaryDirectory() as scratch:
        then, now = Path(scratch, "then"), Path(scratch, "now")
        files = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=files, cwd=scratch, check=True)
        for out, root in ((then, Path(scratch)), (now, ROOT)):
            out.mkdir()
            variables = runner.variables(root / "src")
            subprocess.run([sys.executable, "-c", _TRAIN, runs], cwd=out, env=variables, check=True)
        for case in cases:
            difference = largest_difference(then / case.name, now / case.name)
            print(f"{case.name.partition('/')[2]:14}{difference:.1e}")


def largest_difference(one: Path, other: Path) -> float:
    """Both are read by the working tree, which migrates older formats."""
    from afterwit.formats.model import arrays_of

    ours, theirs = (arrays_of(afterwit.load(run)._actor) for run in (one, other))
    if {name: v.shape for name, v in ours.items()} != {n: v.shape for n, v in theirs.items()}:
        return np.inf  # They are different networks.
    return float(np.max([np.abs(ours[name] - theirs[name]).max(initial=0) for name in ours]))


if __name__ == "__main__":  # Another spelling of `python -m benchmarks compare`.
    from benchmarks.__main__ import main

    sys.exit(main(["compare", *sys.argv[1:]]))
