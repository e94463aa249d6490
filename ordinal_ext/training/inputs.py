"""What a model takes: learnt from the examples in `fit`, and asked of all later ones."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from ordinal_ext.data.bags import Bags, as_array, list_bags
from ordinal_ext.data.deep_images import Levels
from ordinal_ext.data.feature_files import is_feature_file
from ordinal_ext.data.images import find_levels
from ordinal_ext.settings import MAX_IMAGE_SIDE, CommonSettings
from ordinal_ext.training import encoding as frames
from ordinal_ext.training.arrays import Kind, check_examples, refuse_gaps
from ordinal_ext.training.encoding import Encoding, RowName
from ordinal_ext.training.loader import Loader
from ordinal_ext.training.ranges import Ranges, find_ranges, warn_if_outside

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
            refuse_gaps(np.where(frame.isna(), np.nan, 0), name)
            self._check_columns(frame.shape[1], self.columns, name, model)
            X = self._encode(frame, name, _row_of(name))
        kind, values = check_examples(X, name)
        found, shape = values.shape[1:], self.shape
        if kind != self.kind:
            raise ValueError(f"{name} is {_KINDS[kind]}, but the model takes {_KINDS[self.kind]}")
        if kind == "table":
            self._check_columns(found[0], shape[0], name, model)
            warn_if_outside(values, self.ranges, self._title)
        if kind == "array" and found != shape and (found[0] != shape[0] or not resize):
            raise ValueError(f"{name} holds images of shape {found}, but the model takes {shape}")
        return values

    def loader(self, values: NDArray[Any], num_workers: int) -> Loader:
        return Loader(values, self.shape, num_workers, self.levels)

    def read_bags(self, given: Any, name: str, model: str, key: str | None) -> Bags:
        """`key` is the estimator's `features_key`."""

        def encode(joined: pd.DataFrame, row_name: RowName) -> NDArray[Any]:
            values = self._encode(joined, name, row_name)
            warn_if_outside(values, self.ranges, self._title)
            return values

        select = partial(self._select, model=model)
        bags = Bags(frames.encode_bags(list_bags(given), select, encode), key)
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
    kind, values = check_examples(X, "X")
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

    encoded = frames.encode_bags(listed, lambda bag, name: frames.select(bag, names, name), encode)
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


def _row_of(name: str) -> RowName:
    return lambda row: f"{name}, row {row}"
