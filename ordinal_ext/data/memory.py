"""How much data is worked on at a time, and how much of it is kept in memory."""

import math
import tempfile
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

CHUNK_VALUES = 1 << 22
# What comes from files is kept in memory up to this size. Beyond it, each epoch reads it again.
RESIDENT_BYTES = 64 << 20


def collect(parts: Iterable[Tensor], rows: int) -> Tensor:
    """`torch.cat` of parts that have so many rows in all, letting go of each at once.

    Small results that outlive their chunks would pin the heap between the chunks' large buffers.
    """
    whole, start = torch.empty(0), 0
    for part in parts:
        if start == 0:
            whole = part.new_empty(rows, *part.shape[1:])
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def concatenate(parts: Iterable[Tensor], shape: tuple[int, ...]) -> Tensor:
    """Float32 parts, joined. A large result is a mapped temporary file, which has no name.

    The system keeps in memory as much of it as there is room for.
    """
    if (size := 4 * math.prod(shape)) <= RESIDENT_BYTES:
        return collect((part.cpu() for part in parts), shape[0])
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
