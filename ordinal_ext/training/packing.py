"""Bags as packed rows, a bounded chunk at a time, and their scale."""

import math
import tempfile
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ordinal_ext.data.bags import RESIDENT_BYTES, Bags
from ordinal_ext.training.arrays import CHUNK_VALUES
from ordinal_ext.training.scaling import moments


def chunks(bags: Bags, which: Tensor) -> tuple[Tensor, ...]:
    """Runs of `which` whose rows hold a bounded number of values, give or take one bag."""
    sizes = torch.from_numpy(bags.lengths)[which] * bags.width
    counts = ((sizes.cumsum(0) - sizes) // CHUNK_VALUES).unique_consecutive(return_counts=True)[1]
    return tuple(which.split(counts.tolist())) if len(which) else ()


def pack(bags: Bags, chunk: Tensor) -> Tensor:
    """The rows of the bags, in float64. One file is open at a time."""
    packed = np.empty((bags.lengths[chunk.numpy()].sum(), bags.width))
    start = 0
    for index in chunk.tolist():
        rows = bags[index]
        packed[start : start + len(rows)] = rows
        start += len(rows)
    return torch.from_numpy(packed)


def spill(parts: Iterable[Tensor], shape: tuple[int, ...]) -> Tensor:
    """Float32 parts, joined. A large result is a mapped temporary file, which has no name.

    The system keeps in memory as much of it as there is room for.
    """
    if (size := 4 * math.prod(shape)) <= RESIDENT_BYTES:
        return torch.cat([part.cpu() for part in parts])
    # Written, not assigned through the map, where a full disk would kill the process.
    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(part.cpu().contiguous().numpy().data for part in parts)
            file.flush()
            return torch.from_numpy(np.memmap(file, np.float32, "r+", shape=shape))
    except OSError as error:
        raise ValueError(
            f"cannot keep {size / 1e9:.2g} GB of features in {tempfile.gettempdir()} "
            f"({error.strerror}); set TMPDIR to a folder with room"
        ) from error


def common_scale(bags: Bags) -> tuple[Tensor, Tensor]:
    """Each feature's mean, and one scale for all, which keeps their relative sizes.

    A feature far from the typical size probably has another unit, so it is first brought within a
    factor of it.
    """
    if not bags.lengths.any():
        raise ValueError("every bag is empty; give bags that have rows")
    mean, deviation = moments(pack(bags, chunk) for chunk in chunks(bags, torch.arange(len(bags))))
    if (varying := deviation[deviation > 0]).numel():
        size = deviation.clamp(varying.median() / 4, varying.median() * 4)
        deviation = deviation / size * size[deviation > 0].square().mean().sqrt()
    return mean, deviation
