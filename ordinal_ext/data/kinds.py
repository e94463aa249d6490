"""Which kind of input a caller gave. It is decided here, once."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from ordinal_ext.data.arrays import as_array
from ordinal_ext.data.feature_files import is_feature_file
from ordinal_ext.data.images import is_image_name

Kind = Literal["table", "array", "photos", "bags"]


def classify(X: Any, name: str, *, bags: bool) -> tuple[Kind, Any]:
    """The kind, and `X` as a pandas frame, an array, a list of paths or a list of bags.

    With `bags`, it is a sequence of bags, or of photos.
    """
    if bags:
        listed = _list_bags(X)
        if isinstance(listed[0], str | os.PathLike) and is_image_name(listed[0]):
            return "photos", _existing_paths(listed, name)
        return "bags", listed
    if (frame := as_frame(X)) is not None and not frame.empty:
        return "table", frame
    if hasattr(X, "tocsr"):
        raise ValueError(f"{name} is sparse, which is not supported; pass {name}.toarray()")
    if isinstance(X, str | os.PathLike):
        raise ValueError(f"{name} is one path, {os.fsdecode(X)}; give a list of photos' paths")
    try:
        values = as_array(X)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in shape; make them alike") from None
    if values.ndim == 1 and len(values) and values.dtype.kind in "OU":
        return "photos", _existing_paths(values.tolist(), name)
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
    return "table" if values.ndim == 2 else "array", values


def holds_bags(X: Any) -> bool:
    """Whether `X` is a sequence of tables or of feature files, by its first item."""
    if not isinstance(X, Sequence | pd.Series | np.ndarray | Tensor) or isinstance(X, str):
        return False
    if getattr(X, "ndim", 1) == 0 or not len(X):
        return False
    first = next(iter(X))
    if isinstance(first, str | os.PathLike):
        return is_feature_file(os.fsdecode(first))
    # A stack of bytes is grey images that lack their channel, which `classify` points out.
    if getattr(X, "ndim", 1) == 3:
        return as_array(first).dtype != np.uint8
    if isinstance(first, list | tuple) and first and isinstance(first[0], list | tuple):
        return not first[0] or np.ndim(first[0][0]) == 0
    return len(getattr(first, "shape", ())) == 2


def as_frame(table: Any) -> pd.DataFrame | None:
    """A pandas or polars frame in pandas, or None for anything else."""
    if isinstance(table, pd.DataFrame):
        return table
    if type(table).__module__.startswith("polars.dataframe"):  # `to_pandas` would need pyarrow.
        columns = {column.name: column.to_numpy() for column in table}
        categories = [c.name for c in table if str(c.dtype).startswith(("Categorical", "Enum"))]
        return pd.DataFrame(columns).astype(dict.fromkeys(categories, "category"))
    return None


def _list_bags(bags: Any) -> list[Any]:
    if not isinstance(bags, Iterable) or isinstance(bags, str | bytes | Mapping | pd.DataFrame):
        raise ValueError(
            "bags must be a sequence of [rows, features] arrays or of files' paths, "
            f"not a {type(bags).__name__}"
        )
    if not (listed := list(bags)):
        raise ValueError("there are no bags; give at least one")
    return listed


def _existing_paths(paths: list[Any], name: str) -> list[str]:
    for row, path in enumerate(paths):
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"row {row} of {name} (counted from 0) is {path!r}, not a path")
        if not os.path.isfile(path):
            raise ValueError(f"{os.fsdecode(path)} is not a file; correct the path")
    return list(map(os.fsdecode, paths))
