"""Statistics of the training inputs, and the layer that applies them."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ordinal_ext.data import memory
from ordinal_ext.data.datasets import Dataset


class Standardise(nn.Module):
    """`(x - mean) / scale` as float32. In float64, a large offset costs no precision."""

    mean: Tensor
    scale: Tensor

    def __init__(self, *shape: int, dtype: torch.dtype = torch.float64) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape, dtype=dtype))
        self.register_buffer("scale", torch.ones(shape, dtype=dtype))

    def set(self, mean: Tensor, scale: Tensor) -> None:
        """A scale of 0 marks a constant feature: it says nothing, so it always becomes 0."""
        self.mean.copy_(mean.view_as(self.mean))
        self.scale.copy_(scale.where(scale > 0, torch.inf).view_as(self.scale))

    def forward(self, x: Tensor) -> Tensor:
        return (x.to(self.mean.dtype) - self.mean).div_(self.scale).float()


def common_scale(bags: Dataset) -> tuple[Tensor, Tensor]:
    """Each feature's mean, and one scale for all, which keeps their relative sizes.

    A feature far from the typical size probably has another unit, so it is first brought within a
    factor of it.
    """
    step = max(1, 2 * memory.CHUNK_VALUES // bags.shape[0])  # One bag may exceed a chunk.
    mean, deviation = moments(block for rows, _ in bags.chunks() for block in rows.split(step))
    if (varying := deviation[deviation > 0]).numel():
        size = deviation.clamp(varying.median() / 4, varying.median() * 4)
        deviation = deviation / size * size[deviation > 0].square().mean().sqrt()
    return mean, deviation


def robust_moments(sample: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's median, and a spread that outliers do not move, from a sample of rows.

    Both are the mean and the deviation for normal data. `deviation`, that of all the rows, serves
    where the sample is constant.
    """
    ordered, last = sample.double().sort(0)[0], len(sample) - 1
    median, spread = ordered[last // 2], (ordered[last - last // 10] - ordered[last // 10]) / 2.56
    # In a column that is nearly always one value, the typical other value comes to lie at 2.
    distances = (ordered - median).abs()
    others = distances.where(distances > 0, torch.nan).nanmedian(0)[0] / 2
    spread = spread.where(spread > 1e-3 * others, others)
    return median, spread.where((spread > 0) & (deviation > 0), deviation)


def moments(chunks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation over chunks of rows, not all of them empty."""
    count = 0
    mean = squares = torch.zeros((), dtype=torch.float64)
    for chunk in chunks:
        if rows := len(chunk):
            variance, centre = torch.var_mean(chunk.double(), dim=0, correction=0)
            shift, share = centre - mean, rows / (count + rows)
            squares = squares + variance * rows + (shift * (count * share) ** 0.5).square()
            mean = mean + shift * share
            count += rows
    deviation = (squares / count).sqrt()
    if not deviation.isfinite().all():
        column = int(deviation.isfinite().int().argmin())
        raise ValueError(f"feature {column} (counted from 0) is too large to scale; divide it down")
    # What is left of a constant is rounding error.
    return mean, deviation.where(deviation > 1e-14 * mean.abs(), 0.0)
