"""Checked rows, images or photos, served as batches of tensors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from ordinal_ext.data.bags import RESIDENT_BYTES
from ordinal_ext.data.deep_images import Levels
from ordinal_ext.data.images import Photos
from ordinal_ext.training.arrays import CHUNK_VALUES


@dataclass(frozen=True)
class Loader:
    """Rows of a table, or images brought to `shape`. Photos are decoded as batches need them."""

    values: NDArray[Any]
    shape: tuple[int, ...]
    num_workers: int = 0
    levels: Levels | None = None

    def __len__(self) -> int:
        return len(self.values)

    def keep_if_small(self) -> "Loader":
        """Decode photos once for all epochs, where that takes little memory."""
        if self.values.ndim > 1 or len(self) * np.prod(self.shape) > RESIDENT_BYTES:
            return self
        return Loader(torch.cat(list(self.chunks())).numpy(), self.shape)

    def batches(self, batches: Iterable[Sequence[int]]) -> Iterator[Tensor]:
        if self.values.ndim > 1:
            yield from map(self._take, batches)
            return
        photos = _PhotoBatches(Photos(self.values, (self.shape[1], self.shape[2]), self.levels))
        # With a generator of its own, the loader leaves the global random numbers alone.
        for batch in DataLoader(
            photos, None, sampler=batches, num_workers=self.num_workers, generator=torch.Generator()
        ):
            if isinstance(batch, ValueError):
                raise batch
            yield batch

    @property
    def chunk_rows(self) -> int:
        return int(np.clip(CHUNK_VALUES // np.prod(self.shape), 1, 256))

    def chunks(self, rows: Sequence[int] | None = None) -> Iterator[Tensor]:
        """The given rows, or all, in order and a bounded number at a time."""
        rows, step = range(len(self)) if rows is None else rows, self.chunk_rows
        return self.batches([rows[start : start + step] for start in range(0, len(rows), step)])

    @torch.no_grad()
    def apply(
        self,
        function: Callable[[Tensor], Tensor],
        device: torch.device,
        on_chunk: Callable[[int], object] = lambda rows: None,
    ) -> Tensor:
        """`function` of all the inputs, in float32 on the CPU."""
        results = []
        with torch.autocast(device.type, enabled=False):
            for x in self.chunks():
                rows = len(x)
                if x.ndim == 2:
                    # Products of one shape give a row the same result whatever rows come with it.
                    x = torch.cat([x, x[:1].expand(self.chunk_rows - rows, -1)])
                results.append(function(x.to(device))[:rows].float().cpu())
                on_chunk(rows)
        return torch.cat(results)

    def content(self) -> Iterator[Any]:
        """What tells these inputs from others."""
        if self.values.ndim == 1:
            return (Path(path).read_bytes() for path in self.values)
        return self.chunks()

    def _take(self, rows: Sequence[int]) -> Tensor:
        taken = np.ascontiguousarray(self.values[np.asarray(rows)])
        if taken.dtype not in (np.uint8, np.float32):
            taken = taken.astype(np.float64, copy=False)
        batch = torch.from_numpy(taken)
        if batch.shape[1:] == self.shape:
            return batch
        return F.interpolate(batch.float(), self.shape[1:], mode="bilinear", antialias=True)


class _PhotoBatches(Dataset[Tensor | ValueError]):
    """Returns a photo's fault: raised in a worker, it would arrive wrapped in a traceback."""

    def __init__(self, photos: Photos) -> None:
        self.photos = photos

    def __getitem__(self, rows: Sequence[int]) -> Tensor | ValueError:
        try:
            return torch.stack([self.photos[row] for row in rows])
        except ValueError as fault:
            return fault
