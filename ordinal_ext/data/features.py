"""Columns of cells as features: numbers or words, with gaps. Files and data frames share this."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.data.cells import any_number, groups_thousands, is_gap, is_missing, parse_number
from ordinal_ext.data.labels import label_key
from ordinal_ext.data.messages import list_some, quote, warn

MAX_WORDS = 1000

_BOOLEANS = {"false": 0.0, "true": 1.0}
_UNIT_SIGNS = re.compile(r"^[$€£¥<>]|[%$€£]$")
_ID_NAME = re.compile(r"(^|[\W_])(id|Id|ID)$|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Wording:
    """What messages call a table and its parts, and what they advise. Places count from 0."""

    source: str
    names: Sequence[Any]
    title: Callable[[int], str]  # of a column
    where: Callable[[int, int], str]  # a row and a column
    as_words: str
    as_id: str
    category: type[Warning] = UserWarning

    def warn(self, message: str, place: str | None = None) -> None:
        warn(place or self.source, message, self.category)


def discover_features(
    cells: pd.DataFrame, decimal: str, declared: Collection[int], wording: Wording
) -> pd.DataFrame:
    """As `read_features`, for training: a column is words if `declared`, or if most of it is."""
    words = set(declared)
    for column, dtype in enumerate(cells.dtypes):
        if dtype.kind in "cmM" and column not in words:
            raise ValueError(
                f"{wording.source}: {wording.title(column)} holds {dtype}; "
                f"turn it into real numbers, or {wording.as_id}"
            )
        if column not in words and _holds_words(cells.iloc[:, column]):
            words.add(column)
    features = read_features(cells, decimal, words, wording)
    encoded: list[str] = []
    empty: list[str] = []
    for column in sorted(words):
        series, title = features.iloc[:, column], wording.title(column)
        count = len(series.cat.categories)
        chosen = column in declared or isinstance(cells.dtypes.iloc[column], pd.CategoricalDtype)
        if count > MAX_WORDS or (count > max(9, series.count() / 2) and not chosen):
            fault = f"over the limit of {MAX_WORDS:,}" if count > MAX_WORDS else "like names or ids"
            otherwise = "" if count > MAX_WORDS else f", or else {wording.as_words}"
            raise ValueError(
                f"{wording.source}: {title} has {count:,} different words in {len(series):,} rows, "
                f"{fault}; {wording.as_id}{otherwise}"
            )
        (encoded if count else empty).append(f"{title} ({count})" if count else title)
    if len(empty) == cells.shape[1]:
        raise ValueError(f"{wording.source}: every feature is empty; add a column that has values")
    if encoded:
        wording.warn(f"one-hot encoded the words of {list_some(encoded)}")
    if empty:
        wording.warn(f"left out {list_some(empty)}, as every cell is missing")
    for column, (_, series) in enumerate(features.items() if len(features) >= 10 else ()):
        if column not in words and _counts_rows(series.to_numpy(), str(wording.names[column])):
            fault = "counts the rows as an id does, which can give the label away"
            wording.warn(f"{wording.title(column)} {fault}; if it is one, {wording.as_id}")
    return features


def read_features(
    cells: pd.DataFrame, decimal: str, words: Collection[int] | None, wording: Wording
) -> pd.DataFrame:
    """Columns of float64, and categories in those listed in `words`. A gap is NaN.

    `words` is None for a model that knows neither words nor how to fill gaps.
    """
    numbers, categories = np.zeros(cells.shape, order="F"), {}
    word_columns, gaps = set(words or ()), []
    for column, (_, series) in enumerate(cells.items()):
        values = numbers[:, column]
        if column in word_columns:
            categories[column] = _read_words(series)
            values[categories[column].isna()] = np.nan if categories[column].categories.size else 0
        elif series.dtype.kind in "iuf":
            values[:] = series.to_numpy(np.float64, na_value=np.nan)
        else:
            values[:] = _parse_numbers(series, decimal, column, wording)
        if np.isfinite(values).all():
            continue
        if (faults := np.isinf(values) | (np.isnan(values) & (words is None))).any():
            fault = "the cell is empty, and this model cannot fill gaps; fill it in"
            if np.isinf(value := values[faults.argmax()]):
                fault = f"'{value}' is not a finite number; correct it"
            raise ValueError(
                f"{wording.where(int(faults.argmax()), column)}: {fault} or delete the row"
            )
        gaps.append(f"{np.isnan(values).sum():,} in {wording.title(column)}")
    if gaps:
        wording.warn(f"filled in missing cells: {list_some(gaps)}")
    features = pd.DataFrame(numbers, copy=False)
    if categories:
        features = pd.DataFrame(dict(features.items()) | categories)
    return features


def word_key(word: str) -> str:
    """What the spellings of one word share, as those of a label do."""
    key = label_key(word)
    return key if isinstance(key, str) else repr(key).removesuffix(".0")


def _distinct(series: "pd.Series[Any]", decimal: str = ".") -> tuple[NDArray[np.intp], list[str]]:
    """Each cell's code, and each code's text. The code of NaN, −1, stands for an empty cell."""
    try:
        codes, values = pd.factorize(series)
    except TypeError:  # Cells that hold lists cannot be hashed.
        codes, values = pd.factorize(series.map(str))
    texts = [str(v).replace(".", decimal) if isinstance(v, float) else str(v) for v in values]
    return codes, [*map(str.strip, texts), ""]


def _holds_words(series: "pd.Series[Any]") -> bool:
    """A few words among numbers are typos, unless the column was made categorical."""
    if series.dtype.kind in "biuf":
        return not series.count()
    codes, texts = _distinct(series)
    counts = np.bincount(codes % len(texts), minlength=len(texts))
    filled = {i: text for i, text in enumerate(texts) if not is_gap(text)}
    if filled and all(text.casefold() in _BOOLEANS for text in filled.values()):
        return False
    words = [i for i, text in filled.items() if any_number(_UNIT_SIGNS.sub("", text)) is None]
    if words and isinstance(series.dtype, pd.CategoricalDtype):
        return True
    return not filled or bool(2 * counts[words].sum() > counts[list(filled)].sum())


def _read_words(series: "pd.Series[Any]") -> "pd.Categorical[Any]":
    """Each word in the first of its spellings."""
    codes, texts = _distinct(series)
    first: dict[str, str] = {}
    words = [None if is_gap(text) else first.setdefault(word_key(text), text) for text in texts]
    return pd.Categorical(words, [first[key] for key in sorted(first)])[codes]


def _parse_numbers(
    series: "pd.Series[Any]", decimal: str, column: int, wording: Wording
) -> NDArray[np.float64]:
    codes, texts = _distinct(series, decimal)

    def where(code: int) -> str:
        return wording.where(int(np.argmax(codes == code)), column)

    filled = {code: text for code, text in enumerate(texts) if not is_gap(text)}
    if filled and all(text.casefold() in _BOOLEANS for text in filled.values()):
        if wording.category is UserWarning:  # A frame's own booleans take no judgement.
            wording.warn("read true and false as 1 and 0", where(min(filled)))
        return np.array([_BOOLEANS.get(text.casefold(), np.nan) for text in texts])[codes]
    values = np.full(len(texts), np.nan)
    for code, text in filled.items():
        if (value := parse_number(text, decimal)) is None:
            raise ValueError(f"{where(code)}: {_diagnose(text, decimal, column, wording)}")
        values[code] = value
    if grouped := [code for code, text in filled.items() if groups_thousands(text, decimal)]:
        code = grouped[0]
        message = f"read {quote(texts[code])} as {values[code]:.15g}, and others like it likewise"
        wording.warn(message, where(code))
    return values[codes]


def _diagnose(cell: str, decimal: str, column: int, wording: Wording) -> str:
    if is_missing(cell):
        return f"{quote(cell)} is not a finite number; correct it or delete the row"
    if any_number(cell) is not None:
        return f"{quote(cell)} does not use the table's decimal mark, {decimal!r}; correct it"
    if cell == wording.names[column]:
        return "the header is repeated here; delete the row"
    return f"{quote(cell)} is not a number; correct it, or to train on words, {wording.as_words}"


def _counts_rows(values: NDArray[np.float64], name: str) -> bool:
    """Whole numbers, all different, that are sorted, leave no gaps or are called an id."""
    if (values[:10] % 1).any() or (values % 1).any() or len(pd.unique(values)) < len(values):
        return False
    steps = np.diff(values)
    is_sorted = (steps > 0).all() or (steps < 0).all()
    return bool(is_sorted or np.ptp(values) < len(values) or _ID_NAME.search(name))
