"""What a model takes, and the checks that users' frames, arrays and paths pass on their way in."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array
from torch import Tensor

from ordinal_ext.data.bags import MAX_FEATURES, Bags, as_array, list_bags
from ordinal_ext.data.deep_images import Levels
from ordinal_ext.data.feature_files import is_feature_file
from ordinal_ext.data.images import find_levels
from ordinal_ext.settings import MAX_IMAGE_SIDE, CommonSettings
from ordinal_ext.training import encoding as frames
from ordinal_ext.training.encoding import Encoding
from ordinal_ext.training.ranges import Ranges, find_ranges, warn_if_outside

CHUNK_VALUES = 1 << 22  # The most numbers to work on at a time.

Kind = Literal["table", "array", "photos", "bags"]
RowName = Callable[[int], str]
_KINDS = {"table": "a table", "array": "an image array", "photos": "paths of photos"}


@dataclass
class InputSpec:
    """A model's inputs. It is stored as JSON, so a new field needs a default for older models."""

    kind: Kind
    shape: tuple[int, ...]  # of a row, or of an image as the network sees it
    feature_names: list[str] | None = None
    schema: Any = None  # the table that the command line read
    encoding: Encoding | None = None  # if `fit` had data frames
    ranges: Ranges | None = None
    levels: Levels | None = None  # of photos

    def __post_init__(self) -> None:
        shape = self.shape = tuple(self.shape)
        fits = {"table": len(shape) == 1, "bags": len(shape) == 1, "array": len(shape) == 3}
        fits["photos"] = len(shape) == 3 and shape[0] == 3 and max(shape) <= MAX_IMAGE_SIDE
        if not fits[self.kind]:
            raise ValueError(f"inputs of kind {self.kind!r} cannot have the shape {shape}")
        if isinstance(self.encoding, dict):
            self.encoding = Encoding(**self.encoding)
        if (names := self.feature_names) is not None:
            distinct = {name for name in names if isinstance(name, str)}
            if not len(distinct) == len(names) == self.columns:
                raise ValueError("its feature names do not fit its network")
        if self.levels and not _are_numbers(self.levels, (2,)):
            raise ValueError("its scale of pixels is damaged")
        if self.ranges is not None and not _are_numbers(self.ranges, (2, *shape)):
            raise ValueError("its record of the features' ranges is damaged")

    @property
    def columns(self) -> int:
        """A column of words makes several features, so this may be less than `shape[0]`."""
        return self.shape[0] if self.encoding is None else len(self.encoding.words)

    def read(self, X: Any, name: str, model: str, *, resize: bool) -> NDArray[Any]:
        """The numbers or paths of rows or images, which must be like those in `fit`."""
        if (frame := frames.as_frame(X)) is not None and self.kind == "table":
            X = self._encode(self._select(frame, name, model), name, _row_of(name))
        elif self.encoding and self.encoding.word_columns and np.ndim(X) == 2:
            frame = pd.DataFrame(as_array(X))
            _refuse_gaps(np.where(frame.isna(), np.nan, 0), name)
            self._check_columns(frame.shape[1], self.columns, name, model)
            X = self._encode(frame, name, _row_of(name))
        kind, values = _check(X, name)
        found, shape = values.shape[1:], self.shape
        if kind != self.kind:
            raise ValueError(f"{name} is {_KINDS[kind]}, but the model takes {_KINDS[self.kind]}")
        if kind == "table":
            self._check_columns(found[0], shape[0], name, model)
            warn_if_outside(values, self.ranges, self._title)
        if kind == "array" and found != shape and (found[0] != shape[0] or not resize):
            raise ValueError(f"{name} holds images of shape {found}, but the model takes {shape}")
        return values

    def read_bags(self, given: Any, name: str, model: str, key: str | None) -> Bags:
        """`key` is the estimator's `features_key`."""

        def encode(joined: pd.DataFrame, row_name: RowName) -> NDArray[Any]:
            values = self._encode(joined, name, row_name)
            warn_if_outside(values, self.ranges, self._title)
            return values

        select = partial(self._select, model=model)
        bags = Bags(_encode_bags(list_bags(given), select, encode), key)
        if bags.width != self.shape[0]:
            raise ValueError(
                f"{name} have {bags.width} features, but {model} is expecting {self.shape[0]}"
            )
        return bags

    def _select(self, frame: pd.DataFrame, name: str, model: str) -> pd.DataFrame:
        names = self.feature_names if self.encoding is None else self.encoding.names
        frame = frames.select(frame, names, name)
        self._check_columns(frame.shape[1], self.columns, name, model)
        return frame

    def _encode(self, frame: pd.DataFrame, name: str, row_name: RowName) -> NDArray[Any]:
        return frames.encode(frame, self.encoding, frames.wording_for(frame, name, row_name))

    def _title(self, feature: int) -> str:
        column = feature if self.encoding is None else self.encoding.sources[feature]
        if self.encoding is None or self.encoding.names is None:
            return f"column {column} (counted from 0)"
        return f"column {self.encoding.names[column]!r}"

    @staticmethod
    def _check_columns(found: int, wanted: int, name: str, model: str) -> None:
        if found != wanted:
            raise ValueError(
                f"{name} has {found} features, but {model} is expecting {wanted} features as input"
            )


def _are_numbers(stored: Any, shape: tuple[int, ...]) -> bool:
    return np.shape(stored) == shape and np.asarray(stored).dtype.kind == "f"


def describe(X: Any, settings: CommonSettings) -> tuple[InputSpec, NDArray[Any]]:
    """Rows or images to train on. The caller chooses the height and width of photos."""
    if (frame := _first_frame(X, settings)) is not None and not frame.empty:
        frame = frames.select(frame, frames.column_names(frame), "X")
        return _learn("table", frame, settings, "X", _row_of("X"))
    kind, values = _check(X, "X")
    if kind == "photos":
        return InputSpec(kind, (3, 1, 1), levels=find_levels(values.tolist())), values
    ranges = find_ranges(values) if kind == "table" else None
    return InputSpec(kind, values.shape[1:], ranges=ranges), values


def holds_bags(X: Any) -> bool:
    """Whether `X` is a sequence of tables or of feature files, by its first item."""
    if not isinstance(X, Sequence | pd.Series | np.ndarray | Tensor) or isinstance(X, str):
        return False
    if getattr(X, "ndim", 1) == 0 or not len(X):
        return False
    first = next(iter(X))
    if isinstance(first, str | os.PathLike):
        return is_feature_file(os.fsdecode(first))
    # A stack of bytes is grey images that lack their channel, which `describe` points out.
    if getattr(X, "ndim", 1) == 3:
        return as_array(first).dtype != np.uint8
    if isinstance(first, list | tuple) and first and isinstance(first[0], list | tuple):
        return not first[0] or np.ndim(first[0][0]) == 0
    return len(getattr(first, "shape", ())) == 2


def describe_bags(given: Any, settings: CommonSettings) -> tuple[InputSpec, Bags]:
    listed, learnt = list_bags(given), []
    first = _first_frame(listed[0], settings)
    names = None if first is None else frames.column_names(first)

    def encode(joined: pd.DataFrame, row_name: RowName) -> NDArray[Any]:
        spec, values = _learn("bags", joined, settings, "the bags", row_name)
        learnt.append(spec)
        return values

    encoded = _encode_bags(listed, lambda bag, name: frames.select(bag, names, name), encode)
    bags = Bags(encoded, settings.features_key)
    return learnt[0] if learnt else InputSpec("bags", (bags.width,)), bags


def _first_frame(table: Any, settings: CommonSettings) -> pd.DataFrame | None:
    if (frame := frames.as_frame(table)) is None and settings.categorical:
        raise ValueError("categorical names columns of data frames; give those, or leave it out")
    return frame


def _learn(
    kind: Kind, frame: pd.DataFrame, settings: CommonSettings, name: str, row_name: RowName
) -> tuple[InputSpec, NDArray[Any]]:
    wording = frames.wording_for(frame, name, row_name)
    encoding, values = frames.learn(frame, settings.categorical, wording)
    names = frame.columns.tolist() if all(isinstance(column, str) for column in frame) else None
    spec = InputSpec(kind, values.shape[1:], names, encoding=encoding, ranges=find_ranges(values))
    return spec, values


def _encode_bags(
    bags: list[Any],
    select: Callable[[pd.DataFrame, str], pd.DataFrame],
    encode: Callable[[pd.DataFrame, RowName], NDArray[Any]],
) -> list[Any]:
    """The bags that are data frames are encoded as one table, and the others are left alone."""
    given = ((index, frames.as_frame(bag)) for index, bag in enumerate(bags))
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


def _row_of(name: str) -> RowName:
    return lambda row: f"{name}, row {row}"


def _check(X: Any, name: str) -> tuple[Kind, NDArray[Any]]:
    """The kind of `X`, and its finite numbers or its paths. An array is not copied."""
    if hasattr(X, "tocsr"):
        raise ValueError(f"{name} is sparse, which is not supported; pass {name}.toarray()")
    if isinstance(X, str | os.PathLike):
        raise ValueError(f"{name} is one path, {os.fsdecode(X)}; give a list of photos' paths")
    try:
        values = as_array(X)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in shape; make them alike") from None
    if values.ndim == 1 and len(values) and values.dtype.kind in "OU":
        return "photos", _existing_paths(values, name)
    if values.ndim not in (2, 4) or (values.ndim == 4 and not values.size):
        raise ValueError(
            f"{name} has shape {values.shape}. Reshape your data to a table [rows, features] or "
            "to images [rows, channels, height, width], or give the paths of photos"
        )
    if values.ndim == 4 and values.shape[3] == 3 and min(values.shape[1:3]) > 4:
        raise ValueError(
            f"{name} has shape {values.shape}, with its colours last; "
            f"pass {name}.transpose(0, 3, 1, 2), which is [rows, channels, height, width]"
        )
    if values.dtype.kind in "OUS":
        values = _parse_numbers(values, name)
    if values.dtype.kind not in "biuf":
        kind = "Complex" if values.dtype.kind == "c" else str(values.dtype)
        raise ValueError(f"{kind} data not supported; {name} must hold real numbers")
    check_array(values, dtype=None, ensure_all_finite=False, allow_nd=True)
    if values.shape[1] > MAX_FEATURES:
        raise ValueError(f"{name} has {values.shape[1]:,} columns; the limit is {MAX_FEATURES:,}")
    _refuse_gaps(values, name)
    return "table" if values.ndim == 2 else "array", values


def _parse_numbers(values: NDArray[Any], name: str) -> NDArray[np.float64]:
    try:
        return values.astype(np.float64)
    except ValueError as error:
        raise ValueError(f"{name} holds text ({error}); give a data frame") from None


def _refuse_gaps(values: NDArray[Any], name: str) -> None:
    step = max(1, CHUNK_VALUES // max(1, values[0].size))
    for start in range(0, len(values), step):
        if not (finite := np.isfinite(values[start : start + step])).all():
            row, column, *_ = np.unravel_index(finite.argmin(), finite.shape)
            where = "column" if values.ndim == 2 else "channel"
            raise ValueError(
                f"{name} has an empty cell, NaN or infinity at row {start + row} (counted from 0), "
                f"{where} {column}; fill it in or drop the row"
            )


def _existing_paths(values: NDArray[Any], name: str) -> NDArray[np.object_]:
    for row, path in enumerate(values):
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"row {row} of {name} (counted from 0) is {path!r}, not a path")
        if not os.path.isfile(path):
            raise ValueError(f"{os.fsdecode(path)} is not a file; correct the path")
    return np.array([os.fsdecode(path) for path in values], dtype=object)
