"""Draws docs/success-against-time.png: the peer's long run on Push, and our runs on one core."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

HERE = Path(__file__).parent


def main() -> None:
    peer, ours = pd.read_csv(HERE / "peer.csv"), pd.read_csv(HERE / "headline.csv")
    ours = ours[(ours["env"] == "FetchPush-v4") & ours["machine"].str.endswith(" 1 cores")]
    figure = Figure(figsize=(7.5, 3.4), dpi=120, layout="constrained")
    axes = figure.subplots()
    label = f"afterwit after 16,000 steps, {len(ours)} seeds"
    axes.plot(ours["seconds"] / 60, 100 * ours["success"], "o", label=label)
    smooth = peer["success"].rolling(10).mean()
    axes.plot(peer["seconds"] / 60, 100 * smooth, label="SBX's SAC with HER, mean of ten tests")
    axes.axhline(90, c="0.6", lw=0.8, ls="--")
    axes.set(xlabel="Minutes on one core", ylabel="Success, %", title="FetchPush-v4")
    axes.set(xlim=(0, None), ylim=(-2, 102))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(HERE.parent / "docs" / "success-against-time.png")


if __name__ == "__main__":
    main()
