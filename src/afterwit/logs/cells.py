"""The values in a CSV file's cells, as programs write them or as spreadsheets save them again."""

import math
import re
import unicodedata
from collections.abc import Iterable

_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(
    ["", "none", "null", "na", "n/a", "#n/a"], math.nan
)
_NUMBER = r"[+-]?(\d+|[1-9]\d{{0,2}}([{groups}\s']\d{{3}})+)({decimal}\d*)?([eE][+-]?\d+)?"
_SPELLINGS = {
    ".": re.compile(_NUMBER.format(groups=",", decimal=r"\.")),
    ",": re.compile(_NUMBER.format(groups=".", decimal=",")),
}


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    """1,000 alone could be one or a thousand, so the file's other numbers decide."""
    marked = [cell for cell in cells if "," in cell or "." in cell]
    if separator != ";" and not any("," in cell for cell in marked):
        return "."
    fits = {mark: sum(bool(_SPELLINGS[mark].fullmatch(c)) for c in marked) for mark in ".,"}
    return max(",." if separator == ";" else ".,", key=fits.__getitem__)


def value(cell: str, mark: str = ".") -> float | str:
    """A number, NaN for a missing one, or else the text."""
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if text.endswith((")", "-")):  # As accountants write a negative number.
        text = re.sub(r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2", text)
    if (mark == "," or "," in text or " " in text) and _SPELLINGS[mark].fullmatch(text):
        text = re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", ".")
    try:
        return float(text)
    except ValueError:
        return _WORDS.get(text.lower(), cell)
