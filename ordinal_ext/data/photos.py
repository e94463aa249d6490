"""Photo files as a dataset."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.utils import data

from ordinal_ext.data import memory
from ordinal_ext.data.datasets import Batch, Dataset, Images
from ordinal_ext.data.images import Photos


@dataclass
class PhotoFiles(Dataset):
    """Photos, decoded to uint8 of `shape` as batches need them."""

    paths: Sequence[str]
    shape: tuple[int, ...]
    levels: list[float]
    num_workers: int = 0

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, indices: Tensor) -> "PhotoFiles":
        return replace(self, paths=[self.paths[index] for index in indices.tolist()])

    def batches(self, batches: Iterable[Tensor]) -> Iterator[Batch]:
        photos = _Batches(Photos(self.paths, (self.shape[1], self.shape[2]), self.levels))
        sampler = [indices.tolist() for indices in batches]
        # With a generator of its own, the loader leaves the global random numbers alone.
        for batch in data.DataLoader(
            photos, None, sampler=sampler, num_workers=self.num_workers, generator=torch.Generator()
        ):
            if isinstance(batch, ValueError):
                raise batch
            yield (batch,)

    def examples(self) -> Iterator[bytes]:
        return (Path(path).read_bytes() for path in self.paths)

    @property
    def files(self) -> Sequence[str]:
        return self.paths

    def cached(self) -> Dataset:
        if len(self) * math.prod(self.shape) > memory.RESIDENT_BYTES:
            return self
        return Images(torch.cat([x for (x,) in self.chunks()]).numpy(), self.shape)

    def white_level(self) -> int:
        return 255


class _Batches(data.Dataset[Tensor | ValueError]):
    """Returns a photo's fault: raised in a worker, it would arrive wrapped in a traceback."""

    def __init__(self, photos: Photos) -> None:
        self.photos = photos

    def __getitem__(self, indices: Sequence[int]) -> Tensor | ValueError:
        try:
            return torch.stack([self.photos[index] for index in indices])
        except ValueError as fault:
            return fault
