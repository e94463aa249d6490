"""Groups of examples that belong together, such as one patient's."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ordinal_ext.data.arrays import as_array
from ordinal_ext.data.cells import name_key
from ordinal_ext.data.datasets import Dataset


@dataclass(frozen=True)
class Groups:
    ids: list[str]  # distinct, in the order of their first examples
    codes: NDArray[np.int64]  # each example's place in `ids`

    @classmethod
    def of(cls, ids: Iterable[str]) -> "Groups":
        code_of: dict[str, int] = {}
        codes = [code_of.setdefault(name, len(code_of)) for name in ids]
        return cls(list(code_of), np.array(codes, dtype=np.int64))

    def take(self, indices: NDArray[np.int64]) -> "Groups":
        return Groups.of(self.ids[code] for code in self.codes[indices].tolist())

    @property
    def weights(self) -> NDArray[np.float64]:
        """For each example, so that every group weighs 1."""
        return 1 / np.bincount(self.codes)[self.codes]


def check_groups(groups: Any, count: int) -> Groups | None:
    """One id for each of `count` examples. 7, 7.0 and "7" are one, and so are P1 and p1."""
    if groups is None:
        return None
    ids = np.array(groups, dtype=object) if isinstance(groups, list | tuple) else as_array(groups)
    if ids.shape not in ((count,), (count, 1)):
        raise ValueError(f"groups has shape {ids.shape}; give one id for each of {count} examples")
    texts = [_as_text(value) for value in ids.ravel().tolist()]
    if "" in texts:
        raise ValueError(
            f"groups is empty or NaN at row {texts.index('')} (counted from 0); give it an id"
        )
    return Groups.of(texts)


def check_distinct_files(dataset: Dataset) -> None:
    """A file that is listed twice could be held out from itself, and would count as two."""
    first_row: dict[str, int] = {}
    for row, path in enumerate(dataset.files):
        if path and (first := first_row.setdefault(os.path.realpath(path), row)) != row:
            raise ValueError(
                f"{path} is given twice, at rows {first} and {row} (counted from 0); list it once"
            )


def _as_text(value: Any) -> str:
    """Empty for a missing id."""
    if not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT"):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    return name_key(text)
