"""Data frames as numbers: columns matched by name, words one-hot, and gaps filled in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.data.cells import name_key
from ordinal_ext.data.features import Wording, discover_features, read_features, word_key
from ordinal_ext.data.messages import FrameWarning, quote_all, warn

Name = str | int
RowName = Callable[[int], str]


@dataclass
class Encoding:
    """How the columns that `fit` saw become features. It is stored as JSON."""

    names: list[Name] | None
    words: list[list[str] | None]  # for each column; None for numbers
    fill: list[float]  # for each feature: its median, or its word's share

    def __post_init__(self) -> None:
        named = self.words if self.names is None else self.names
        if len(self.fill) != len(self.sources) or len(named) != len(self.words):
            raise ValueError("its record of the columns is damaged")
        self.fill = [float(value) for value in self.fill]

    @property
    def word_columns(self) -> list[int]:
        return [column for column, words in enumerate(self.words) if words is not None]

    @property
    def sources(self) -> list[int]:
        """Each feature's column."""
        return [c for c, words in enumerate(self.words) for _ in ("1" if words is None else words)]

    def apply(self, features: pd.DataFrame, wording: Wording) -> NDArray[np.float64]:
        """`features` is as `read_features` gives it."""
        values, start = np.empty((len(features), len(self.fill))), 0
        if not self.word_columns:
            values[:] = features
            np.copyto(values, self.fill, where=np.isnan(values))
            return values
        for column, ((_, cells), words) in enumerate(
            zip(features.items(), self.words, strict=True)
        ):
            if words is None:
                encoded, gaps = cells.to_numpy()[:, None], cells.isna().to_numpy()
            else:
                keys = cells.cat.rename_categories(word_key)
                codes = keys.cat.set_categories(words).cat.codes.to_numpy()
                encoded, gaps = codes[:, None] == np.arange(len(words)), codes < 0
                if words and len(cells) and cells.isna().all():  # `read_features` is silent then.
                    warn(wording.title(column), "filled in every cell, since all are missing")
                if words and len(unseen := cells[gaps].dropna().unique()):
                    message = (
                        f"took {quote_all(unseen)} as missing, since training had no such word"
                    )
                    warn(wording.title(column), message)
            span = slice(start, start := start + encoded.shape[1])
            values[:, span] = encoded
            values[gaps, span] = self.fill[span]
        return values


def learn(
    frame: pd.DataFrame, categorical: Sequence[Name] | None, wording: Wording
) -> tuple[Encoding, NDArray[np.float64]]:
    names = column_names(frame)
    for name in categorical or ():
        if name not in (names or ()):
            raise ValueError(f"categorical names {name!r}, which is no column of {wording.source}")
    declared = [column for column, name in enumerate(names or ()) if name in (categorical or ())]
    features = discover_features(frame, ".", declared, wording)
    words, fill = [], []
    for _, cells in features.items():
        has_words = isinstance(cells.dtype, pd.CategoricalDtype)
        words.append([*map(word_key, cells.cat.categories)] if has_words else None)
        fill += list(cells.value_counts(True, sort=False)) if has_words else [float(cells.median())]
    encoding = Encoding(names, words, fill)
    return encoding, encoding.apply(features, wording)


def encode(frame: pd.DataFrame, encoding: Encoding | None, wording: Wording) -> NDArray[Any]:
    """A model that was not fitted on frames has no encoding, and takes only numbers."""
    if encoding is None:
        return read_features(frame, ".", None, wording).to_numpy()
    return encoding.apply(read_features(frame, ".", encoding.word_columns, wording), wording)


def encode_bags(
    bags: list[Any],
    select: Callable[[pd.DataFrame, str], pd.DataFrame],
    encode: Callable[[pd.DataFrame, RowName], NDArray[Any]],
) -> list[Any]:
    """The bags that are data frames are encoded as one table, and the others are left alone."""
    given = ((index, as_frame(bag)) for index, bag in enumerate(bags))
    parts = {i: select(frame, f"bag {i}") for i, frame in given if frame is not None}
    starts = np.cumsum([0, *map(len, parts.values())])
    if not starts[-1]:
        return [np.empty(bag.shape) if i in parts else bag for i, bag in enumerate(bags)]
    indexes, columns = list(parts), next(iter(parts.values())).columns
    if uneven := [index for index, part in parts.items() if part.shape[1] != len(columns)]:
        raise ValueError(
            f"bag {uneven[0]} has {parts[uneven[0]].shape[1]} features, but bag {indexes[0]} has "
            f"{len(columns)}; give every bag the same columns"
        )

    def row_name(row: int) -> str:
        part = int(starts.searchsorted(row, "right")) - 1
        return f"bag {indexes[part]}, row {row - starts[part]}"

    alike = (
        p if p.columns.equals(columns) else p.set_axis(columns, axis=1) for p in parts.values()
    )
    values = encode(pd.concat([p for p in alike if len(p)], ignore_index=True), row_name)
    encoded = dict(zip(indexes, np.split(values, starts[1:-1]), strict=True))
    return [encoded.get(index, bag) for index, bag in enumerate(bags)]


def as_frame(table: Any) -> pd.DataFrame | None:
    """A pandas or polars frame in pandas, or None for anything else."""
    if isinstance(table, pd.DataFrame):
        return table
    if type(table).__module__.startswith("polars.dataframe"):  # `to_pandas` would need pyarrow.
        columns = {column.name: column.to_numpy() for column in table}
        categories = [c.name for c in table if str(c.dtype).startswith(("Categorical", "Enum"))]
        return pd.DataFrame(columns).astype(dict.fromkeys(categories, "category"))
    return None


def column_names(frame: pd.DataFrame) -> list[Name] | None:
    """None if they cannot tell the columns apart, unless they are text, which must."""
    columns = frame.columns.tolist()
    names: list[Name] = [int(name) if isinstance(name, Integral) else str(name) for name in columns]
    is_text = all(isinstance(name, str) for name in columns)
    return names if is_text or len(set(names)) == len(names) else None


def select(frame: pd.DataFrame, names: Sequence[Name] | None, source: str) -> pd.DataFrame:
    """The columns that `fit` saw, in its order. Without names, they go by position."""
    present = column_names(frame) or []
    if names is None or (present == names and frame.columns.is_unique):
        return frame
    has_text = any(isinstance(name, str) for name in frame.columns)
    by_text = has_text and all(isinstance(name, str) for name in names)
    if not by_text and set(present) != set(names):
        message = "its columns are not named as in fit, so they were matched by position"
        warn(source, message, FrameWarning)
        return frame
    places: dict[Name, list[int]] = {}
    alike: dict[str, list[int]] = {}
    wanted, columns = set(names), []
    for column, name in enumerate(present or frame.columns):
        places.setdefault(name, []).append(column)
        if name not in wanted:
            alike.setdefault(name_key(str(name)), []).append(column)
    for name in names:
        if not (found := places.get(name) or alike.pop(name_key(str(name)), None)):
            raise ValueError(f"{source} lacks the column {name!r}, which the model needs")
        if len(found) > 1:
            raise ValueError(f"{source} has two columns named {name!r}; rename or drop one")
        columns += found
    return frame.iloc[:, columns]


def wording_for(frame: pd.DataFrame, source: str, row_name: RowName) -> Wording:
    names = frame.columns.tolist()
    return Wording(
        source,
        names,
        title=lambda column: f"column {names[column]!r}",
        where=lambda row, column: f"{row_name(row)} (counted from 0), column {names[column]!r}",
        as_words="list the column in categorical=",
        as_id="drop it",
        category=FrameWarning,
    )
