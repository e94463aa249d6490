"""The checks that bare arrays, and lists of photos' paths, pass on their way in."""

import os
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from ordinal_ext.data.bags import MAX_FEATURES, as_array

CHUNK_VALUES = 1 << 22  # The most numbers to work on at a time.

Kind = Literal["table", "array", "photos", "bags"]


def check_examples(X: Any, name: str) -> tuple[Kind, NDArray[Any]]:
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
    refuse_gaps(values, name)
    return "table" if values.ndim == 2 else "array", values


def _parse_numbers(values: NDArray[Any], name: str) -> NDArray[np.float64]:
    try:
        return values.astype(np.float64)
    except ValueError as error:
        raise ValueError(f"{name} holds text ({error}); give a data frame") from None


def refuse_gaps(values: NDArray[Any], name: str) -> None:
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
