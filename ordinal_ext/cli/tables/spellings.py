"""The ways in which a file spells one label, group or bag."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ordinal_ext.data.cells import any_number, is_unusable, parse_number, spelling_key
from ordinal_ext.data.messages import quote, quote_all, warn

_LEADING_ZERO = re.compile(r"0\d")


def typed_labels(names: Sequence[str]) -> list[int] | list[str]:
    """Integers if every name is a whole number. Codes such as 007 stay as they are written."""
    numbers = [number for number in map(any_number, names) if number is not None]
    whole = [int(number) for number in numbers if number.is_integer() and abs(number) < 2**53]
    if len(set(whole)) == len(names) and not any(map(_LEADING_ZERO.match, names)):
        return whole
    return list(names)


def with_point(cells: Sequence[str], decimal: str, kept: Collection[str] = ()) -> list[str]:
    """The cells, with their numbers as a table of decimal points and no thousands has them."""
    marks = str.maketrans(decimal, ".", ".,".replace(decimal, ""))
    numbers = (cell for cell in set(cells) if parse_number(cell, decimal) is not None)
    respelled = {cell: cell.translate(marks) for cell in numbers if cell not in kept}
    return list(map(respelled.get, cells, cells))


def join_spellings(cells: Sequence[str]) -> list[str]:
    """Each cell in the first of its spellings."""
    first: dict[str, str] = {}
    joined = {cell: first.setdefault(spelling_key(cell), cell) for cell in dict.fromkeys(cells)}
    return [joined[cell] for cell in cells]


def join_lookalikes(ids: Sequence[str]) -> list[str]:
    """Ids are text. Two are the same only if no one could see the difference."""
    first: dict[str, str] = {}
    joined = {}
    for name in dict.fromkeys(ids):
        appearance = unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")
        joined[name] = first.setdefault(appearance, name)
    return [joined[name] for name in ids]


def read_labels(
    cells: Sequence[str],
    where: Callable[[int], str],
    known: Sequence[Any] | None = None,
    declared: Collection[str] = (),
) -> NDArray[Any]:
    """Each cell's label: one of `known`, or else the commonest spelling of itself.

    `where(row)` says where a cell is. `NA` is a label only if it is `known` or `declared`.
    """
    spellings = Counter(cells)
    labels = _discover(spellings, declared) if known is None else known
    by_text = {str(label): label for label in labels}
    by_key: dict[str, list[Any]] = {}
    for label in labels:
        by_key.setdefault(spelling_key(str(label)), []).append(label)

    meanings = {}
    for cell in spellings:
        matches = [by_text[cell]] if cell in by_text else by_key.get(spelling_key(cell), [])
        if len(matches) != 1:
            raise ValueError(f"{where(cells.index(cell))}: {_diagnose(cell, labels)}")
        meanings[cell] = matches[0]

    if respelled := [cell for cell in spellings if cell not in by_text]:
        first = respelled[0]
        others = f", and {len(respelled) - 1} more spellings likewise" if respelled[1:] else ""
        warn(where(cells.index(first)), f"read {quote(first)} as {quote(meanings[first])}{others}")
    found = [meanings[cell] for cell in cells]
    # An array of strings would pad every label to the longest.
    return np.array(found, dtype=object if isinstance(found[0], str) else None)


def _discover(spellings: Counter[str], declared: Collection[str]) -> list[int] | list[str]:
    commonest: dict[str, str] = {}
    for cell, _ in spellings.most_common():
        if not is_unusable(cell) or cell in declared:
            commonest.setdefault(spelling_key(cell), unicodedata.normalize("NFC", cell))
    return typed_labels(list(commonest.values()))


def _diagnose(cell: str, labels: Sequence[Any]) -> str:
    if not cell:
        return "the label is empty; fill it in or delete the row"
    if is_unusable(cell):
        return f"{quote(cell)} is not a label; fill one in, delete the row, or list it in --order"
    return f"unknown label {quote(cell)}; use one of {quote_all(labels)}"
