"""A data frame's columns as features: numbers, one-hot categories, and missing values."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.data.arrays import spaced
from ordinal_ext.data.cells import (
    any_number,
    as_text,
    is_missing,
    is_unusable,
    parse_number,
    spelling_key,
)
from ordinal_ext.data.datasets import Table
from ordinal_ext.data.ids import holds_ids
from ordinal_ext.data.messages import FrameWarning, list_some, quote, quote_all, warn

MAX_CATEGORIES = 1000

_IMPUTATIONS = 16
_MOST_IMPUTED_VALUES = 800_000  # More would swell the model's header.
_LARGEST = float(np.finfo(np.float32).max)
_BOOLEANS = {"false": 0.0, "true": 1.0}
_UNIT_SIGNS = re.compile(r"^[$€£¥<>]|[%$€£]$")
_LEADING_ZERO = re.compile(r"0\d")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/])\d\d?\3(\d\d){1,2}|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?\.?[- ]{_MONTH}[- ](\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})([T ,]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)

Column = Any  # a Series
Floats = NDArray[np.float64]


class Origin:
    """What messages call a frame and its cells.

    A frame that was read from a file says so in `attrs["source"]`. Its index then numbers the
    file's lines, and `attrs["decimal"]` is the decimal mark of any numbers that are still text.
    """

    def __init__(
        self, frame: pd.DataFrame, name: str, row_name: Callable[[int], str] | None = None
    ) -> None:
        self.is_file = "source" in frame.attrs and frame.index.name is not None
        self.source = str(frame.attrs["source"]) if self.is_file else name
        self.decimal = frame.attrs.get("decimal", ".") if self.is_file else "."
        self.as_categories = "list the column in " + (
            "--categorical" if self.is_file else "categorical="
        )
        self.drop = "leave it out with --drop" if self.is_file else "drop it"
        self._index, self._names = frame.index, frame.columns.tolist()
        self._row_name = row_name or (lambda row: f"{name}, row {row}")

    def column(self, column: int) -> str:
        return f"column {self._names[column]!r}"

    def cell(self, row: int, column: int) -> str:
        if self.is_file:
            return f"{self.source}: {self._index.name} {self._index[row]}, {self.column(column)}"
        return f"{self._row_name(row)} (counted from 0), {self.column(column)}"

    def note(self, message: str) -> None:
        warn(self.source, message, FrameWarning)


@dataclass
class Encoding:
    """How the columns that `fit` saw become features. It is stored as JSON."""

    words: list[list[str] | None]  # each column's categories, or None for numbers
    fill: list[float]  # each feature's stand-in for a missing value: its median, or its share
    # Made-up rows of features. A prediction is averaged over these in place of a missing value.
    imputed: list[list[float]] = field(default_factory=list)
    complete: list[int] = field(default_factory=list)  # the columns that had no missing value

    def __post_init__(self) -> None:
        self.fill = [float(value) for value in self.fill]
        self.imputed = [[float(value) for value in row] for row in self.imputed]
        widths = {len(self.sources), len(self.fill), *map(len, self.imputed)}
        are_text = all(isinstance(name, str) for column in self.words for name in column or ())
        if len(widths) > 1 or not are_text or set(self.complete) - set(range(len(self.words))):
            raise ValueError("its record of the columns is damaged")

    @property
    def sources(self) -> list[int]:
        """Each feature's column."""
        widths = [1 if categories is None else len(categories) for categories in self.words]
        return [column for column, width in enumerate(widths) for _ in range(width)]

    def encode(self, values: Floats) -> Table:
        """`values` is as `read_columns` gives it."""
        features = self.one_hot(values)
        if not (missing := np.isnan(features)).any():
            return Table(features)
        np.copyto(features, self.fill, where=missing)
        return Table(features, missing, self.imputed)

    def one_hot(self, values: Floats) -> Floats:
        features = np.take(values, self.sources, axis=1)
        start = 0
        for column, categories in enumerate(self.words):
            end = start + (1 if categories is None else len(categories))
            if categories is not None:
                codes = values[:, column, None]
                features[:, start:end] = np.where(codes >= 0, codes == range(end - start), np.nan)
            start = end
        return features


def learn_encoding(
    frame: pd.DataFrame, listed: Collection[int], origin: Origin
) -> tuple[Encoding, Floats]:
    """`listed` holds the columns that the user called categorical. Also gives `read_columns`'."""
    columns = [cells for _, cells in frame.items()]
    categories = [
        _find_categories(cells, column in listed, column, origin)
        for column, cells in enumerate(columns)
    ]
    if all(each == [] for each in categories):
        raise ValueError(f"{origin.source}: every feature is empty; add a column that has values")
    values = read_columns(frame, categories, origin)
    _note_encoding(values, categories, frame.columns.tolist(), origin)
    fill: list[float] = []
    for cells, levels in zip(values.T, categories, strict=True):
        known = cells[~np.isnan(cells)]
        if levels is None:
            fill.append(float(np.median(known)))
        elif levels:
            fill += (np.bincount(known.astype(int), minlength=len(levels)) / len(known)).tolist()
    complete = np.flatnonzero(~np.isnan(values).any(0)).tolist()
    encoding = Encoding(categories, fill, complete=complete)
    count = min(_IMPUTATIONS, _MOST_IMPUTED_VALUES // len(fill))
    encoding.imputed = encoding.one_hot(_imputed_rows(values, count)).tolist()
    return encoding, values


def read_columns(
    frame: pd.DataFrame, categories: Sequence[list[str] | None] | None, origin: Origin
) -> Floats:
    """Each cell's number, or its category's index: NaN if it is missing, and −1 if it is unknown.

    Without `categories`, every cell must be a number.
    """
    values, missing = np.zeros(frame.shape, order="F"), []
    for column, (_, cells) in enumerate(frame.items()):
        read, levels = values[:, column], None if categories is None else categories[column]
        if levels is None:
            read[:] = _read_numbers(cells, column, origin)
        elif levels:  # An empty list is a column that training left out.
            read[:] = _read_categories(cells, levels, column, origin)
        if max(-read.min(initial=0), read.max(initial=0)) <= _LARGEST:  # NaN fails this too.
            continue
        usable = np.abs(read) <= _LARGEST
        if (faults := ~usable if categories is None else ~usable & ~np.isnan(read)).any():
            row = int(faults.argmax())
            fault = _diagnose_value(read[row])
            raise ValueError(f"{origin.cell(row, column)}: {fault} or delete the row")
        missing.append(f"{np.isnan(read).sum():,} in {origin.column(column)}")
    if missing:
        origin.note(f"filled in missing cells: {list_some(missing)}")
    return values


def _distinct(cells: Column, decimal: str = ".") -> tuple[NDArray[np.intp], list[str]]:
    """Each cell's code, and each code's text. The code of NaN, −1, stands for an empty cell."""
    try:
        codes, values = pd.factorize(cells)
    except TypeError:  # Cells that hold lists cannot be hashed.
        codes, values = pd.factorize(cells.map(str))
    return codes, [*(as_text(value, decimal).strip() for value in values), ""]


def _count_spellings(cells: Column) -> Counter[str]:
    codes, texts = _distinct(cells)
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes % len(texts)).tolist(), strict=False):
        counts[text] += count
    del counts[""]
    return counts


def _find_categories(cells: Column, listed: bool, column: int, origin: Origin) -> list[str] | None:
    """None for a column of numbers, and an empty list for one that has no values."""
    if not listed and cells.dtype.kind in "biuf":
        return None if cells.count() else []
    counts, title = _count_spellings(cells), f"{origin.source}: {origin.column(column)}"
    is_declared = listed or (isinstance(cells.dtype, pd.CategoricalDtype) and _are_codes(counts))
    if not is_declared:
        counts = Counter({text: count for text, count in counts.items() if not is_missing(text)})
    if not listed and counts and _holds_dates(cells, counts):
        raise ValueError(f"{title} holds dates or times; turn them into numbers, or {origin.drop}")
    if cells.dtype.kind == "c" and not listed:
        raise ValueError(f"{title} holds {cells.dtype}; give real numbers, or {origin.drop}")
    if not is_declared and counts and _holds_numbers(counts):
        return None
    categories = list(counts) if is_declared else _merge_spellings(counts)
    found = f"{title} has {len(categories):,} different words in {len(cells):,} rows"
    if len(categories) > MAX_CATEGORIES:
        raise ValueError(f"{found}, over the limit of {MAX_CATEGORIES:,}; {origin.drop}")
    if len(categories) > max(9, counts.total() / 2) and not is_declared:
        raise ValueError(
            f"{found}, such as {quote(categories[0])}, like names or ids; "
            f"write plain numbers, {origin.drop}, or else {origin.as_categories}"
        )
    return sorted(categories, key=lambda text: (spelling_key(text), text))


def _are_codes(texts: Collection[str]) -> bool:
    """False where reading them as numbers loses nothing."""
    numbers = {parse_number(text, ".") for text in texts}
    return None in numbers or len(numbers) < len(texts) or any(map(_LEADING_ZERO.match, texts))


def _holds_dates(cells: Column, counts: Counter[str]) -> bool:
    kinds = datetime.date, datetime.time, datetime.timedelta, pd.Period
    if isinstance(cells.dropna().iloc[0], kinds):
        return True
    return 2 * sum(counts[text] for text in filter(_DATE.fullmatch, counts)) > counts.total()


def _are_booleans(texts: Iterable[str]) -> bool:
    return all(text.casefold() in _BOOLEANS for text in texts)


def _holds_numbers(counts: Counter[str]) -> bool:
    """A few words among numbers are typos."""
    words = (text for text in counts if any_number(_UNIT_SIGNS.sub("", text)) is None)
    return _are_booleans(counts) or 2 * sum(counts[text] for text in words) <= counts.total()


def _by_spelling(texts: Iterable[str]) -> dict[str, list[str]]:
    alike: dict[str, list[str]] = {}
    for text in texts:
        alike.setdefault(spelling_key(text), []).append(text)
    return alike


def _merge_spellings(counts: Counter[str]) -> list[str]:
    """A rare spelling is a slip. Where two are common, as in genotypes, the spelling matters."""
    categories = []
    for spellings in _by_spelling(text for text, _ in counts.most_common()).values():
        common = max(5, sum(counts[text] for text in spellings) / 10)
        stay_apart = len(spellings) > 1 and counts[spellings[1]] >= common
        categories += spellings if stay_apart else spellings[:1]
    return categories


def _read_categories(cells: Column, categories: list[str], column: int, origin: Origin) -> Floats:
    codes, texts = _distinct(cells)
    places, alike = {text: i for i, text in enumerate(categories)}, _by_spelling(categories)
    values = np.full(len(texts), np.nan)
    for code, text in enumerate(texts):
        matches = [text] if text in places else alike.get(spelling_key(text), [])
        if len(matches) == 1:
            values[code] = places[matches[0]]
        elif not is_missing(text):
            values[code] = -1
    if unknown := [texts[code] for code in np.flatnonzero(values < 0)]:
        message = f"took {quote_all(unknown)} as missing, since training had no such category"
        warn(origin.column(column), message)
    return values[codes]


def _read_numbers(cells: Column, column: int, origin: Origin) -> Floats:
    if cells.dtype.kind in "biuf":
        return np.asarray(cells.to_numpy(np.float64, na_value=np.nan))
    codes, texts = _distinct(cells, origin.decimal)
    filled = {code: text for code, text in enumerate(texts) if not is_missing(text)}
    if _are_booleans(filled.values()):
        return np.array([_BOOLEANS.get(text.casefold(), np.nan) for text in texts])[codes]
    values = np.full(len(texts), np.nan)
    for code, text in filled.items():
        value = parse_number(text, origin.decimal)
        # A file's reader has settled what its commas are. In a caller's frame, nothing has.
        if value is None or (not origin.is_file and re.fullmatch(r"[+-]?\d+,\d+", text)):
            where = origin.cell(int(np.argmax(codes == code)), column)
            raise ValueError(f"{where}: {_diagnose_text(text, cells.name, origin)}")
        values[code] = value
    return values[codes]


def _diagnose_text(text: str, column_name: Any, origin: Origin) -> str:
    if is_unusable(text):
        return f"{quote(text)} is not a finite number; correct it or delete the row"
    if any_number(text) is not None:
        mark = f"the table's decimal mark, {origin.decimal!r}"
        return f"{quote(text)} does not use {mark}; correct it"
    if text == column_name:
        return "the header is repeated here; delete the row"
    remedy = f"correct it, or if it is a category, {origin.as_categories}"
    return f"{quote(text)} is not a number; {remedy}"


def _diagnose_value(value: float) -> str:
    if np.isnan(value):
        return "the cell is empty, and this model cannot impute missing values; fill it in"
    fault = "is not a finite number" if np.isinf(value) else "is too large for float32"
    return f"'{value}' {fault}; correct it"


def _imputed_rows(values: Floats, count: int) -> Floats:
    """Each column's evenly spaced quantiles, ordered so that the columns vary together as they do.

    The order is that of random mixtures of many rows, so no row of the training set is kept.
    """
    sample = np.ma.masked_invalid(values[spaced(len(values), 1024)])
    centred = (sample - sample.mean(0)).filled(0)
    mixtures = np.random.RandomState(0).normal(size=(count, len(centred))) @ centred
    ranks = mixtures.argsort(0, kind="stable").argsort(0)
    rows = np.empty(ranks.shape)
    for column, cells in enumerate(values.T):
        known = cells[~np.isnan(cells)]
        known = np.sort(known if len(known) <= 1 << 16 else known[spaced(len(known), 1 << 16)])
        rows[:, column] = known[(2 * ranks[:, column] + 1) * len(known) // (2 * count or 1)]
    return rows


def _note_encoding(
    values: Floats, categories: list[list[str] | None], names: list[Any], origin: Origin
) -> None:
    titles = [origin.column(column) for column in range(len(names))]
    if encoded := [f"{titles[c]} ({len(levels)})" for c, levels in enumerate(categories) if levels]:
        origin.note(f"one-hot encoded the words of {list_some(encoded)}")
    if empty := [titles[column] for column, levels in enumerate(categories) if levels == []]:
        origin.note(f"left out {list_some(empty)}, as every cell is missing")
    # A file's reader has left out its ids, or was told to keep them.
    for column, levels in enumerate(categories if len(values) >= 10 and not origin.is_file else ()):
        if levels is None and holds_ids(values[:, column], str(names[column])):
            fault = "counts the rows as an id does, which can give the label away"
            origin.note(f"{titles[column]} {fault}; if it is one, {origin.drop}")
