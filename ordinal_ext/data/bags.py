"""Bags of rows, given as arrays or as `.npy` files that are read when needed."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

MAX_FEATURES = 1_000_000
# Files are kept in memory up to this size in all. Beyond it they are read again in every epoch.
RESIDENT_BYTES = 64 << 20


class Bags:
    """A checked sequence of finite `[rows, width]` arrays. A bag may have no rows.

    Shapes are checked at once, from a file's header alone; values each time a bag is read.
    """

    def __init__(self, bags: Iterable[Any]) -> None:
        self._sources = [_as_source(bag, index) for index, bag in enumerate(list_bags(bags))]
        shapes = np.array([self._open(index).shape for index in range(len(self))], dtype=np.int64)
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
        rows = self._open(index)
        if rows.shape != (self.lengths[index], self.width):
            raise ValueError(f"{self.name(index)} changed while it was in use; start again")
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

    def _open(self, index: int) -> NDArray[Any]:
        source = self._sources[index]
        rows = _map_file(source) if isinstance(source, str) else source
        if rows.dtype.kind not in "biuf":
            raise ValueError(f"{self.name(index)} holds {rows.dtype} values; give real numbers")
        if rows.ndim != 2 or not 1 <= rows.shape[1] <= MAX_FEATURES:
            raise ValueError(
                f"{self.name(index)} has shape {rows.shape}; give [rows, features], "
                f"with 1 to {MAX_FEATURES:,} features"
            )
        return rows


def list_bags(bags: Iterable[Any]) -> list[Any]:
    """The bags as they were given, in a list that is not empty."""
    if not isinstance(bags, Iterable) or isinstance(bags, str | bytes | Mapping | pd.DataFrame):
        raise ValueError(
            "bags must be a sequence of [rows, features] arrays or of .npy paths, "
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


def _map_file(path: str) -> NDArray[Any]:
    """Mapping allocates nothing for the shape that a header claims, and never unpickles."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except FileNotFoundError:
        raise ValueError(f"{path} does not exist; correct the path") from None
    except Exception as error:  # The header is parsed as Python, which can fail in many ways.
        cause = " ".join(str(error).split())[:120]
        raise ValueError(
            f"{path} is not a whole .npy file of numbers ({cause}); write it again with numpy.save"
        ) from None
