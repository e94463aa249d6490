"""A caller's bare arrays as checked NumPy arrays."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_array

from ordinal_ext.data import memory

MAX_FEATURES = 1_000_000


def as_array(values: Any) -> NDArray[Any]:
    """`np.asarray`, also for a tensor on a GPU, in a graph or in bfloat16. Masked is NaN."""
    if np.ma.is_masked(values):
        values = values.astype(np.float64).filled(np.nan)
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    array = np.asarray(values)
    # Numpy's strings of varying width are treated like pandas', as objects.
    return array.astype(object) if array.dtype.kind == "T" else array


def check_numbers(values: NDArray[Any], name: str) -> NDArray[Any]:
    """A table or images of finite real numbers. An array of those is not copied."""
    if values.dtype.kind in "OUS":
        try:
            values = values.astype(np.float64)
        except ValueError as error:
            raise ValueError(f"{name} holds text ({error}); give a data frame") from None
    if values.dtype.kind not in "biuf":
        kind = "Complex" if values.dtype.kind == "c" else str(values.dtype)
        raise ValueError(f"{kind} data not supported; {name} must hold real numbers")
    check_array(values, dtype=None, ensure_all_finite=False, allow_nd=True)
    if values.shape[1] > MAX_FEATURES:
        raise ValueError(f"{name} has {values.shape[1]:,} columns; the limit is {MAX_FEATURES:,}")
    check_finite(values, name)
    return values


def check_finite(values: NDArray[Any], name: str) -> None:
    step = max(1, memory.CHUNK_VALUES // max(1, values[:1].size))
    for start in range(0, len(values), step):
        if not (finite := np.isfinite(values[start : start + step])).all():
            row, column, *_ = np.unravel_index(finite.argmin(), finite.shape)
            where = "column" if values.ndim == 2 else "channel"
            raise ValueError(
                f"{name} has an empty cell, NaN or infinity at row {start + row} (counted from 0), "
                f"{where} {column}; fill it in or drop the row"
            )


def spaced(count: int, most: int) -> slice:
    """At most `most` of `count` items, evenly spaced."""
    return slice(None, None, max(1, -(-count // most)))
