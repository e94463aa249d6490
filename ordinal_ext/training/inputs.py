"""What a model takes, and the checks that users' frames, arrays and paths pass on their way in."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array
from torch import Tensor

from ordinal_ext.data.bags import MAX_FEATURES, Bags, as_array, list_bags
from ordinal_ext.data.folders import is_npy_name
from ordinal_ext.settings import MAX_IMAGE_SIDE

CHUNK_VALUES = 1 << 22  # The most numbers to work on at a time.

Kind = Literal["table", "array", "photos", "bags"]
_KINDS = {"table": "a table", "array": "an image array", "photos": "paths of photos"}


@dataclass
class InputSpec:
    """A model's inputs. It is stored as JSON, so a new field needs a default for older models."""

    kind: Kind
    shape: tuple[int, ...]  # of a row, or of an image as the network sees it
    feature_names: list[str] | None = None
    schema: Any = None  # the table that the command line read

    def __post_init__(self) -> None:
        shape = self.shape = tuple(self.shape)
        fits = {"table": len(shape) == 1, "bags": len(shape) == 1, "array": len(shape) == 3}
        fits["photos"] = len(shape) == 3 and shape[0] == 3 and max(shape) <= MAX_IMAGE_SIDE
        if not fits[self.kind]:
            raise ValueError(f"inputs of kind {self.kind!r} cannot have the shape {shape}")
        if (names := self.feature_names) is not None:
            distinct = {name for name in names if isinstance(name, str)}
            if not len(distinct) == len(names) == shape[0]:
                raise ValueError("its feature names do not fit its network")

    def read(self, X: Any, name: str, model: str, *, resize: bool) -> NDArray[Any]:
        """The numbers or paths of rows or images, which must be like those in `fit`."""
        kind, values = _check(_select(X, self.feature_names, name), name)
        found, shape = values.shape[1:], self.shape
        if kind != self.kind:
            raise ValueError(f"{name} is {_KINDS[kind]}, but the model takes {_KINDS[self.kind]}")
        if kind == "table" and found != shape:
            raise ValueError(
                f"{name} has {found[0]} features, but {model} is expecting {shape[0]} features "
                "as input"
            )
        if kind == "array" and found != shape and (found[0] != shape[0] or not resize):
            raise ValueError(f"{name} holds images of shape {found}, but the model takes {shape}")
        return values

    def read_bags(self, given: Any, name: str, model: str) -> Bags:
        bags = _bags(given, self.feature_names)
        if bags.width != self.shape[0]:
            raise ValueError(
                f"{name} have {bags.width} features, but {model} is expecting {self.shape[0]}"
            )
        return bags


def describe(X: Any) -> tuple[InputSpec, NDArray[Any]]:
    """Rows or images to train on. The caller chooses the height and width of photos."""
    names = _column_names(X)
    kind, values = _check(_select(X, names, "X"), "X")
    if kind == "photos":
        return InputSpec(kind, (3, 1, 1)), values
    return InputSpec(kind, values.shape[1:], names), values


def holds_bags(X: Any) -> bool:
    """Whether `X` is a sequence of tables or of feature files, by its first item."""
    if not isinstance(X, Sequence | pd.Series | np.ndarray | Tensor) or isinstance(X, str):
        return False
    if getattr(X, "ndim", 1) == 0 or not len(X):
        return False
    first = next(iter(X))
    if isinstance(first, str | os.PathLike):
        return is_npy_name(os.fsdecode(first))
    # A stack of bytes is grey images that lack their channel, which `describe` points out.
    if getattr(X, "ndim", 1) == 3:
        return as_array(first).dtype != np.uint8
    if isinstance(first, list | tuple) and first and isinstance(first[0], list | tuple):
        return not first[0] or np.ndim(first[0][0]) == 0
    return getattr(first, "ndim", 0) == 2


def describe_bags(given: Any) -> tuple[InputSpec, Bags]:
    listed = list_bags(given)
    names = _column_names(listed[0])
    bags = _bags(listed, names)
    return InputSpec("bags", (bags.width,), names), bags


def _bags(given: Any, names: list[str] | None) -> Bags:
    return Bags(_select(bag, names, f"bag {index}") for index, bag in enumerate(list_bags(given)))


def _column_names(table: Any) -> list[str] | None:
    named = isinstance(table, pd.DataFrame) and all(isinstance(column, str) for column in table)
    return list(table.columns) if named else None


def _select(table: Any, columns: list[str] | None, name: str) -> Any:
    """A data frame's columns by the names seen in `fit`; anything else goes by position."""
    if not isinstance(table, pd.DataFrame) or columns is None:
        return table
    if absent := [column for column in columns if column not in table.columns]:
        raise ValueError(f"{name} lacks the column {absent[0]!r}, which the model needs")
    matched = table[columns]
    if repeated := list(matched.columns[matched.columns.duplicated()]):
        raise ValueError(f"{name} has two columns named {repeated[0]!r}; rename or drop one")
    return matched


def _check(X: Any, name: str) -> tuple[Kind, NDArray[Any]]:
    """The kind of `X`, and its finite numbers or its paths. An array is not copied."""
    columns = list(X.columns) if isinstance(X, pd.DataFrame) else None
    if columns is not None:
        X = _numeric_frame(X, name)
    elif hasattr(X, "tocsr"):
        raise ValueError(f"{name} is sparse, which is not supported; pass {name}.toarray()")
    elif isinstance(X, str | os.PathLike):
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
    _refuse_gaps(values, name, columns)
    return "table" if values.ndim == 2 else "array", values


def _numeric_frame(frame: pd.DataFrame, name: str) -> NDArray[Any]:
    for column, cells in frame.select_dtypes(exclude=["number", "bool"]).items():
        cells = cells.astype(object)
        if (words := pd.to_numeric(cells, errors="coerce").isna() & cells.notna()).any():
            row = words.argmax()
            raise ValueError(
                f"column {column!r} of {name} is not numeric ({cells.iloc[row]!r} at row {row}, "
                "counted from 0); drop it, or encode it as numbers"
            )
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iufc" for dtype in frame.dtypes):
        return frame.to_numpy()
    return frame.astype(object).where(frame.notna(), np.nan).to_numpy(dtype=np.float64)


def _parse_numbers(values: NDArray[Any], name: str) -> NDArray[np.float64]:
    try:
        return values.astype(np.float64)
    except ValueError as error:
        raise ValueError(f"{name} holds text ({error}); drop or encode that column") from None


def _refuse_gaps(values: NDArray[Any], name: str, columns: Sequence[Any] | None) -> None:
    step = max(1, CHUNK_VALUES // max(1, values[0].size))
    for start in range(0, len(values), step):
        if not (finite := np.isfinite(values[start : start + step])).all():
            row, column, *_ = np.unravel_index(finite.argmin(), finite.shape)
            where = f"column {columns[column]!r}" if columns else f"column {column}"
            raise ValueError(
                f"{name} has an empty cell, NaN or infinity at row {start + row} (counted from 0), "
                f"{where if values.ndim == 2 else f'channel {column}'}; fill it in or drop the row"
            )


def _existing_paths(values: NDArray[Any], name: str) -> NDArray[np.object_]:
    for row, path in enumerate(values):
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"row {row} of {name} (counted from 0) is {path!r}, not a path")
        if not os.path.isfile(path):
            raise ValueError(f"{os.fsdecode(path)} is not a file; correct the path")
    return np.array([os.fsdecode(path) for path in values], dtype=object)
