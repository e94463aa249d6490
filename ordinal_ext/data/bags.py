"""Bags of rows, given as arrays or as feature files that are read when needed."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from ordinal_ext.data.feature_files import features_shape, read_features

MAX_FEATURES = 1_000_000
# Files are kept in memory up to this size in all. Beyond it they are read again in every epoch.
RESIDENT_BYTES = 64 << 20


class Bags:
    """A checked sequence of finite `[rows, width]` arrays. A bag may have no rows.

    Shapes are checked at once, and values each time a bag is read. `key` names a file's array.
    """

    def __init__(self, bags: Iterable[Any], key: str | None = None) -> None:
        self._sources = [_as_source(bag, index) for index, bag in enumerate(list_bags(bags))]
        self._key = key
        self._stamps = [_stamp(source) for source in self._sources]
        shapes = np.array([self._shape(index) for index in range(len(self))], dtype=np.int64)
        self.lengths: NDArray[np.int64] = shapes[:, 0].copy()
        self.width = int(shapes[0, 1])
        self.on_disk = any(isinstance(source, str) for source in self._sources)
        if index := int(np.argmax(shapes[:, 1] != self.width)):
            raise ValueError(
                f"{self.name(index)} has {shapes[index, 1]} features, but {self.name(0)} has "
                f"{self.width}; give every bag the same columns"
            )

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> NDArray[Any]:
        source = self._sources[index]
        rows = self._read(source, self._stamps[index]) if isinstance(source, str) else source
        if rows.dtype.kind not in "biuf":
            raise ValueError(f"{self.name(index)} holds {rows.dtype} values; give real numbers")
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise ValueError(
                f"{self.name(index)} has NaN or infinity at row {row}, column {column} "
                "(counted from 0); fill it in or remove the row"
            )
        return rows

    def name(self, index: int) -> str:
        """What messages call a bag."""
        source = self._sources[index]
        return source if isinstance(source, str) else f"bag {index}"

    def _read(self, path: str, stamp: object) -> NDArray[Any]:
        try:
            return as_array(read_features(path, self._key))
        finally:  # A file that is being written may also seem damaged.
            if _stamp(path) != stamp:
                raise ValueError(f"{path} changed while it was in use; start again") from None

    def _shape(self, index: int) -> tuple[int, ...]:
        source = self._sources[index]
        shape = features_shape(source, self._key) if isinstance(source, str) else source.shape
        if len(shape) != 2 or not 1 <= shape[1] <= MAX_FEATURES:
            raise ValueError(
                f"{self.name(index)} has shape {shape}; give [rows, features], "
                f"with 1 to {MAX_FEATURES:,} features"
            )
        return shape


def list_bags(bags: Iterable[Any]) -> list[Any]:
    """The bags as they were given, in a list that is not empty."""
    if not isinstance(bags, Iterable) or isinstance(bags, str | bytes | Mapping | pd.DataFrame):
        raise ValueError(
            "bags must be a sequence of [rows, features] arrays or of files' paths, "
            f"not a {type(bags).__name__}"
        )
    if not (listed := list(bags)):
        raise ValueError("there are no bags; give at least one")
    return listed


def as_array(values: Any) -> NDArray[Any]:
    """`np.asarray`, also for a tensor on a GPU, in a graph or in bfloat16. Masked is NaN."""
    if np.ma.is_masked(values):
        values = values.astype(np.float64).filled(np.nan)
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    array = np.asarray(values)
    # Numpy's strings of varying width are treated like pandas', as objects.
    return array.astype(object) if array.dtype.kind == "T" else array


def _as_source(bag: Any, index: int) -> str | NDArray[Any]:
    if isinstance(bag, str | os.PathLike):
        return os.fsdecode(bag)
    try:
        rows = as_array(bag)
        return rows.astype(np.float64) if rows.dtype == object else rows
    except (TypeError, ValueError) as error:
        raise ValueError(f"bag {index} is not a table of numbers ({error})") from None


def _stamp(source: str | NDArray[Any]) -> tuple[int, int] | None:
    """What changes when a file is written."""
    if not isinstance(source, str) or not os.path.exists(source):
        return None
    status = os.stat(source)
    return status.st_size, status.st_mtime_ns
