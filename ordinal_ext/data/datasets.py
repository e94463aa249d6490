"""Checked examples, served as batches of tensors. Training sees its inputs in no other form."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ordinal_ext.data import memory

Batch = tuple[Tensor, ...]  # `(x,)`, or for bags their packed rows and their lengths
Progress = Callable[[int], object]


class Dataset(ABC):
    """Examples by index. `shape` is that of a row, of an image, or of a bag's row."""

    shape: tuple[int, ...]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, indices: Tensor) -> "Dataset": ...

    @abstractmethod
    def batches(self, batches: Iterable[Tensor]) -> Iterator[Batch]:
        """A batch for each tensor of indices."""

    @abstractmethod
    def examples(self) -> Iterator[NDArray[Any] | bytes]:
        """The content of each example, which stays the same wherever it is stored."""

    def content(self) -> Iterator[Any]:
        """What tells this dataset from others."""
        return self.examples()

    @property
    def files(self) -> Sequence[str | None]:
        """The file of each example that has one."""
        return ()

    def cached(self) -> "Dataset":
        """The same examples, ready to be read many times."""
        return self

    def imputations(self) -> Iterator[tuple[Tensor, "Dataset"]]:
        """The examples that have missing values, with their indices, filled in several ways."""
        return iter(())

    def white_level(self) -> int | None:
        """The value of white, if the examples look like plain pixels."""
        return None

    def split(self, indices: Tensor, outputs: int = 0) -> Sequence[Tensor]:
        """Runs of `indices` of a bounded size, given the values that each example results in."""
        size = max(math.prod(self.shape), outputs)
        return indices.split(_chunk_length(size)) if len(indices) else ()

    def chunks(self, indices: Tensor | None = None, outputs: int = 0) -> Iterator[Batch]:
        """The given examples, or all, in order and a bounded number at a time."""
        indices = torch.arange(len(self)) if indices is None else indices
        return self.batches(self.split(indices, outputs))

    @torch.no_grad()
    def apply(
        self,
        function: Callable[..., Tensor],
        device: torch.device,
        progress: Progress = lambda count: None,
        outputs: int = 0,
    ) -> Tensor:
        """`function` of all the examples, in float32 on the CPU."""

        def results() -> Iterator[Tensor]:
            for batch in self.chunks(outputs=outputs):
                result = self._call(function, *(x.to(device) for x in batch)).float().cpu()
                progress(len(result))
                yield result

        with torch.autocast(device.type, enabled=False):
            return memory.collect(results(), len(self))

    def _call(self, function: Callable[..., Tensor], *batch: Tensor) -> Tensor:
        return function(*batch)


@dataclass
class Table(Dataset):
    """Rows of numbers. Where `missing` is true, each row of `imputed` has a value to try."""

    values: NDArray[Any]
    missing: NDArray[np.bool_] | None = None
    imputed: Sequence[Sequence[float]] = ()

    def __post_init__(self) -> None:
        self.shape = self.values.shape[1:]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, indices: Tensor) -> "Table":
        missing = None if self.missing is None else self.missing[indices.numpy()]
        return replace(self, values=self.values[indices.numpy()], missing=missing)

    def batches(self, batches: Iterable[Tensor]) -> Iterator[Batch]:
        return ((_as_tensor(self.values[indices.numpy()]),) for indices in batches)

    def examples(self) -> Iterator[NDArray[Any]]:
        return iter(self.values)

    def content(self) -> Iterator[Any]:
        return (x for (x,) in self.chunks())

    def imputations(self) -> Iterator[tuple[Tensor, Dataset]]:
        if self.missing is None:
            return
        rows = np.flatnonzero(self.missing.any(1))
        missing, values = self.missing[rows], self.values[rows]
        for imputed in self.imputed if len(rows) else ():
            yield torch.from_numpy(rows), Table(np.where(missing, imputed, values))

    def _call(self, function: Callable[..., Tensor], *batch: Tensor) -> Tensor:
        # Products of one shape give a row the same result whatever rows come with it.
        (x,) = batch
        padding = x[:1].expand(_chunk_length(self.shape[0]) - len(x), -1)
        return function(torch.cat([x, padding]))[: len(x)]


@dataclass
class Images(Dataset):
    """An array `[N, C, H, W]`, resized to `shape` as batches need it."""

    values: NDArray[Any]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, indices: Tensor) -> "Images":
        return replace(self, values=self.values[indices.numpy()])

    def batches(self, batches: Iterable[Tensor]) -> Iterator[Batch]:
        for indices in batches:
            x = _as_tensor(self.values[indices.numpy()])
            if x.shape[1:] != self.shape:
                x = F.interpolate(x.float(), self.shape[1:], mode="bilinear", antialias=True)
            yield (x,)

    def examples(self) -> Iterator[NDArray[Any]]:
        return iter(self.values)

    def content(self) -> Iterator[Any]:
        return (x for (x,) in self.chunks())

    def white_level(self) -> int | None:
        if self.values.dtype == np.uint8:
            return 255
        if self.values.min() < 0 or self.values.max() > 255:
            return None
        return 1 if self.values.max() <= 1 else 255


def _chunk_length(size: int) -> int:
    return min(max(memory.CHUNK_VALUES // size, 1), 256)


def _as_tensor(values: NDArray[Any]) -> Tensor:
    dtype = values.dtype if values.dtype in (np.uint8, np.float32) else np.float64
    return torch.from_numpy(np.ascontiguousarray(values, dtype))
