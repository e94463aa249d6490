"""What the text of one cell means: a number, a missing value, or a name."""

import math
import re
import unicodedata

import numpy as np

MISSING = ("", "NaN", "nan", "-nan", "NA", "N/A", "n/a", "<NA>", "NULL", "null", "?", "#N/A")

_MISSING = frozenset(map(str.casefold, MISSING))
_NOT_FINITE = re.compile(r"[+-]?inf(inity)?|#(div/0!|value!|ref!|num!|name\?|null!)")


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d?\d?(?P<thousands>[{thousands} '’])\d{{3}}(?:(?P=thousands)\d{{3}})*)"
    return re.compile(
        rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?", re.ASCII
    )


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
# Full-width digits and signs, the typographic minus, and the spaces that group thousands.
_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {
    0x2212: ord("-"),
    **dict.fromkeys((0xA0, 0x2009, 0x202F), ord(" ")),
}

_SPACING = str.maketrans("_", " ", "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}")


def as_text(value: object, decimal: str = ".") -> str:
    """A cell or a column's name, as it would be written."""
    if isinstance(value, float | np.floating):
        return str(value or 0).removesuffix(".0").replace(".", decimal)  # -0.0 is 0
    return str(value)


def parse_number(cell: str, decimal: str) -> float | None:
    """The cell's value where `decimal` is the decimal mark, or None if it is no number."""
    match = _NUMBER[decimal].fullmatch(cell.translate(_TO_ASCII).strip())
    return match and float(match[0].replace(match["thousands"] or "_", "").replace(",", "."))


def any_number(cell: str) -> float | None:
    """The cell's finite value under either decimal mark, the point first."""
    values = (parse_number(cell, decimal) for decimal in ".,")
    return next((value for value in values if value is not None and math.isfinite(value)), None)


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, or holds what programs write for no value."""
    return cell.strip().casefold() in _MISSING


def is_unusable(cell: str) -> bool:
    """Whether the cell is missing, or holds what programs write for no finite value."""
    return is_missing(cell) or bool(_NOT_FINITE.fullmatch(cell.strip().casefold()))


def name_key(name: str) -> str:
    """What spellings of a name share: case, spacing, underscores and Unicode form do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().translate(_SPACING).split())


def spelling_key(text: str) -> str:
    """What the spellings of one label or category share: 3 and 3.0, or Very Low and very_low."""
    if text.isascii() and text.isdecimal() and len(text) < 16:  # the usual id, quickly
        return str(int(text))
    number = any_number(text)
    return name_key(text) if number is None or abs(number) >= 2**53 else as_text(number + 0.0)
