"""The data frame of `table` as text, CSV, Markdown or LaTeX. Labels stay text in each."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from afterwit.core.errors import no_formula, printable

BY_SUFFIX = {".txt": "text", ".csv": "csv", ".md": "markdown", ".tex": "latex"}
# After these come three columns for each info key.
OWN_COLUMNS = (
    *("variant", "env", "measure", "runs", "iqm", "low", "high"),
    *("target", "steps_to_target", "reached", "baseline", "p_beats_baseline", "p_low", "p_high"),
)
_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[*"},  # Or the line break before would take them.
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
}


def render(frame: pd.DataFrame, format: str) -> str:
    if format == "csv":
        safe = frame.map(_csv_cell).rename(columns=_csv_cell)
        return str(safe.to_csv(index=False, lineterminator="\n"))
    shown = pd.DataFrame(map(_cells, frame.to_dict("records"))).fillna("")
    rows = [[_one_line(cell) for cell in row] for row in (shown.columns, *shown.to_numpy())]
    if format == "latex":
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in rows)
        start = rf"\begin{{tabular}}{{lll{'r' * (len(rows[0]) - 3)}}}"
        return "\n".join([start, r"\hline", head, r"\hline", *body, r"\hline", "\\end{tabular}\n"])
    if format == "markdown":
        rows = [[re.sub(r"[\\`*_|<>&~$]|(?<=\])[(\[]", r"\\\g<0>", c) for c in row] for row in rows]
        rows.insert(1, ["---"] * len(rows[0]))
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def _cells(row: Mapping[str, Any]) -> dict[str, str]:
    def estimate(middle: str, low: str, high: str) -> str:
        ends = "" if pd.isna(row.get(low)) else f" [{number(row[low])}, {number(row[high])}]"
        return "" if pd.isna(row.get(middle)) else number(row[middle]) + ends

    cells = {name.capitalize(): str(row[name]) for name in ("variant", "env", "measure", "runs")}
    cells["IQM [95% interval]"] = estimate("iqm", "low", "high")
    if pd.notna(row.get("target")):
        steps = "-" if pd.isna(row["steps_to_target"]) else f"{row['steps_to_target']:,.0f}"
        cells[f"Steps to {row['target']:g}"] = f"{steps} ({row['reached']:.0f}/{row['runs']})"
    if pd.notna(row.get("baseline")):
        cells[f"P(beats {row['baseline']})"] = estimate("p_beats_baseline", "p_low", "p_high")
    keys = [name for name in row if name not in OWN_COLUMNS][::3]
    return cells | {key: estimate(key, f"{key}_low", f"{key}_high") for key in keys}


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _csv_cell(cell: Any) -> Any:
    return no_formula(_one_line(cell)) if isinstance(cell, str) else cell


def _latex(text: str) -> str:
    escaped = text[:1].translate(str.maketrans(_LATEX))
    escaped += text[1:].translate(str.maketrans(_LATEX | {"[": "[", "*": "*"}))
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)
