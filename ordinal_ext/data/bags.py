"""Bags of rows, given as arrays or as feature files that are read when needed."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ordinal_ext.data import memory
from ordinal_ext.data.arrays import MAX_FEATURES, as_array
from ordinal_ext.data.datasets import Batch, Dataset
from ordinal_ext.data.feature_files import features_shape, read_features


class Bags(Dataset):
    """A checked sequence of finite `[rows, width]` arrays, each with at least one row.

    Shapes are checked at once, and values each time a bag is read. `key` names a file's array.
    """

    mapped = False  # whether the arrays lie in a temporary file, for being too large for memory

    def __init__(self, bags: Iterable[Any], key: str | None = None) -> None:
        self._sources = [_as_source(bag, index) for index, bag in enumerate(bags)]
        self._key = key
        self._stamps = {path: _stamp(path) for path in self.files if path}
        shapes = np.array([self._shape(index) for index in range(len(self))], dtype=np.int64)
        self.lengths = torch.from_numpy(shapes[:, 0].copy())
        self.width = int(shapes[0, 1])
        self.shape = (self.width,)
        if index := int(np.argmax(shapes[:, 1] != self.width)):
            raise ValueError(
                f"{self.name(index)} has {shapes[index, 1]} features, but {self.name(0)} has "
                f"{self.width}; give every bag the same columns"
            )

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: int) -> NDArray[Any]:
        source = self._sources[index]
        rows = self._read(source) if isinstance(source, str) else source
        if rows.dtype.kind not in "biuf":
            raise ValueError(f"{self.name(index)} holds {rows.dtype} values; give real numbers")
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise ValueError(
                f"{self.name(index)} has NaN or infinity at row {row}, column {column} "
                "(counted from 0); fill it in or remove the row"
            )
        return rows

    def take(self, indices: Tensor) -> "Bags":
        taken = copy.copy(self)
        taken._sources = [self._sources[index] for index in indices.tolist()]
        taken.lengths = self.lengths[indices]
        return taken

    def batches(self, batches: Iterable[Tensor]) -> Iterator[Batch]:
        return ((self.rows(indices), self.lengths[indices]) for indices in batches)

    def examples(self) -> Iterator[NDArray[Any]]:
        return (self[index] for index in range(len(self)))

    @property
    def files(self) -> Sequence[str | None]:
        return [source if isinstance(source, str) else None for source in self._sources]

    def split(self, indices: Tensor, outputs: int = 0) -> Sequence[Tensor]:
        """Each run's size is bounded, give or take one bag."""
        sizes = (self.lengths[indices] * self.width).clamp(min=outputs)
        chunk_of_bag = (sizes.cumsum(0) - sizes) // memory.CHUNK_VALUES
        counts = chunk_of_bag.unique_consecutive(return_counts=True)[1]
        return tuple(indices.split(counts.tolist())) if len(indices) else ()

    def rows(self, indices: Tensor) -> Tensor:
        """The bags' rows, packed, in float32 if that holds them exactly and else in float64."""
        bags = [self[index] for index in indices.tolist()]
        exact = all(np.can_cast(dtype, np.float32) for dtype in {bag.dtype for bag in bags})
        packed = np.empty((sum(map(len, bags)), self.width), np.float32 if exact else np.float64)
        return torch.from_numpy(np.concatenate(bags, out=packed))

    def name(self, index: int) -> str:
        """What messages call a bag."""
        source = self._sources[index]
        return source if isinstance(source, str) else f"bag {index}"

    def _read(self, path: str) -> NDArray[Any]:
        try:
            return as_array(read_features(path, self._key))
        finally:  # A file that is being written may also seem damaged.
            if _stamp(path) != self._stamps[path]:
                raise ValueError(f"{path} changed while it was in use; start again") from None

    def _shape(self, index: int) -> tuple[int, ...]:
        source = self._sources[index]
        shape = features_shape(source, self._key) if isinstance(source, str) else source.shape
        if shape[:1] == (0,):
            raise ValueError(f"{self.name(index)} has no rows, so nothing to judge; leave it out")
        if len(shape) != 2 or not 1 <= shape[1] <= MAX_FEATURES:
            raise ValueError(
                f"{self.name(index)} has shape {shape}; give [rows, features], "
                f"with 1 to {MAX_FEATURES:,} features"
            )
        return shape


class ScaledBags(Bags):
    """The same bags, whose batches pass through `scale` to float32 on `device`.

    Those listed in `keep` are scaled once, and then no others can be read. Large feature files are
    never copied: each epoch reads them again.
    """

    def __init__(
        self,
        bags: Bags,
        scale: Callable[[Tensor], Tensor],
        device: torch.device,
        keep: Tensor | None = None,
    ) -> None:
        vars(self).update(vars(bags))
        self._scale, self._device = scale, device
        self._kept: Tensor | None = None
        if keep is not None:
            lengths = torch.zeros_like(self.lengths).index_copy(0, keep, self.lengths[keep])
            self._starts = lengths.cumsum(0) - lengths
            self._kept = self._keep(keep)

    @property
    def resident(self) -> bool:
        """Whether the rows lie ready on the device."""
        return self._kept is not None and self._kept.device == self._device

    def rows(self, indices: Tensor) -> Tensor:
        if self._kept is None:
            raw = super().rows(indices)
            scaled = torch.empty(raw.shape, dtype=torch.float32, device=self._device)
            # In blocks, since scaling works in float64 and one bag may be large.
            step = max(1, memory.CHUNK_VALUES // (4 * self.width))
            for source, target in zip(raw.split(step), scaled.split(step), strict=True):
                target.copy_(self._scale(source.to(self._device)))
            return scaled
        lengths, starts = self.lengths[indices], self._starts[indices]
        shifts, count = starts - (lengths.cumsum(0) - lengths), int(lengths.sum())
        if (shifts == shifts[0]).all():
            return self._kept.narrow(0, int(starts[0]), count).to(self._device)
        rows = torch.arange(count) + shifts.repeat_interleave(lengths)
        return self._kept.index_select(0, rows.to(self._kept.device)).to(self._device)

    def _keep(self, indices: Tensor) -> Tensor | None:
        shape, chunks = (int(self.lengths[indices].sum()), self.width), self.split(indices)
        if 4 * shape[0] * shape[1] > memory.RESIDENT_BYTES:
            if any(self.files):
                return None
            if self.mapped:
                return memory.concatenate(map(self.rows, chunks), shape)
        kept = torch.empty(shape, dtype=torch.float32, device=self._device)
        for chunk in chunks:
            rows = self.rows(chunk)
            kept.narrow(0, int(self._starts[chunk[0]]), len(rows)).copy_(rows)
        return kept


def _as_source(bag: Any, index: int) -> str | NDArray[Any]:
    if isinstance(bag, str | os.PathLike):
        return os.fsdecode(bag)
    try:
        rows = as_array(bag)
        return rows.astype(np.float64) if rows.dtype == object else rows
    except (TypeError, ValueError) as error:
        raise ValueError(f"bag {index} is not a table of numbers ({error})") from None


def _stamp(path: str) -> tuple[int, int] | None:
    """What changes when a file is written."""
    if not os.path.exists(path):
        return None
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
