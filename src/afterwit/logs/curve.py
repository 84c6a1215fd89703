"""A run's learning curve as a picture."""

import io
from collections.abc import Sequence
from pathlib import Path

from afterwit.core.errors import printable
from afterwit.core.files import rewrite
from afterwit.logs.progress import STEPS, UPDATES, VALIDATION_LOSSES, Row


def draw_curve(path: Path, rows: Sequence[Row], title: str) -> None:
    """Plots success against steps, or return where the env reports no success, or else loss."""
    from matplotlib.figure import Figure  # Slow to import, and needs no display.
    from matplotlib.ticker import EngFormatter

    has_success = any("test/success_rate" in row or "train/success_rate" in row for row in rows)
    measure = "success_rate" if has_success else "mean_return"
    figure = Figure(figsize=(6.4, 4), dpi=120)
    figure.subplots_adjust(left=0.13, right=0.97, bottom=0.13, top=0.91)
    axes = figure.subplots()
    lines = {"exploring": [f"train/{measure}"], "deterministic": [f"test/{measure}"]}
    if "test/mean_return" not in rows[-1] and rows[-1].keys() & VALIDATION_LOSSES:
        measure = "cloning_loss"
        lines = {"training": [f"train/{measure}"], "held out": list(VALIDATION_LOSSES)}
    x = UPDATES if UPDATES in rows[-1] and not rows[-1][STEPS] else STEPS
    for (label, keys), colour in zip(lines.items(), ("0.65", "C0"), strict=True):
        # Of the rows at step 0, the last is where fine-tuning starts.
        points = {row[x]: row[key] for row in rows for key in keys if key in row}
        axes.plot(list(points), list(points.values()), ".-", c=colour, label=label)
    axes.set_title(printable(title), parse_math=False)
    axes.set_xlabel("Environment steps" if x == STEPS else "Updates")
    axes.set(ylabel=measure.replace("_", " ").capitalize())
    axes.set_xlim(left=0)
    if has_success:
        axes.set_ylim(-0.03, 1.03)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(picture := io.BytesIO(), format="png")
    rewrite(path, picture.getvalue())
