"""The layer that pools graded bags."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ordinal_ext.training.cnnpor.ensemble import LR_MULTIPLIER, MemberMLP
from ordinal_ext.training.scaling import Standardise
from ordinal_ext.training.top_pooling import pool_top


class BagMLP(nn.Module):
    """An MLP on each filter's top responses, beside the mean and the spread of a bag's rows.

    The filters see how bad the worst rows are. They cannot see how many are bad, and the mean can.
    """

    def __init__(self, members: int, width: int, filters: int, window: int, top: int) -> None:
        super().__init__()
        self.top = top
        weight = torch.empty(members * filters, width, window, dtype=torch.float32)
        self.filters = nn.Parameter(weight.normal_(std=(width * window) ** -0.5))
        self.pooled_scale = Standardise(members * filters, dtype=torch.float32)
        self.summary_scale = Standardise(2 * width, dtype=torch.float32)
        self.mlp = MemberMLP(members, 2 * width + filters)
        self.features = self.mlp.features
        # Untrained filters are mostly noise, so together they start no louder than the summary.
        start = min(0, math.log(2 * width / filters) / 2)
        nn.init.constant_(
            self.mlp.log_gain.view(members, -1)[:, 2 * width :], start / LR_MULTIPLIER
        )

    def pool(self, x: Tensor, lengths: Tensor) -> Tensor:
        return pool_top(x, self.filters, k=self.top, lengths=lengths)

    def pool_streaming(self, load: Callable[[], Tensor], lengths: Tensor) -> tuple[Tensor, Tensor]:
        """`forward`'s arguments, with a graph that loads the rows again instead of holding them."""
        x = load()
        summary, kind = summarise(x, lengths), x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
        x = x.to(dtype)
        with _not_saving(x, lambda: load().to(dtype)):
            return self.pool(x, lengths), summary

    def forward(self, pooled: Tensor, summary: Tensor) -> Tensor:
        pooled = self.pooled_scale(pooled).unflatten(1, (self.mlp.members, -1))
        features: Tensor = self.mlp(self.summary_scale(summary), pooled.transpose(0, 1))
        return features


def summarise(x: Tensor, lengths: Tensor) -> Tensor:
    """`[B, 2d]`: the mean and deviation of the rows of packed or padded bags. Empty bags give 0."""
    if x.ndim == 2:
        rows, starts = torch.arange(len(x), device=x.device), lengths.cumsum(0) - lengths
        mean, square = (F.embedding_bag(rows, power, starts) for power in (x, x.square()))
    else:
        inside = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        x, count = torch.where(inside[:, :, None], x, 0), lengths.clamp(min=1)[:, None]
        mean, square = x.sum(1) / count, x.square().sum(1) / count
    # The floor hides the rounding error of a feature that is constant within its bag.
    return torch.cat([mean, (square - mean.square()).clamp(min=1e-4).sqrt()], 1)


def _not_saving(x: Tensor, load: Callable[[], Tensor]) -> AbstractContextManager[None]:
    """Within, a graph that would save `x`, or a view of it, saves the way to `load` it."""
    address = x.untyped_storage().data_ptr()

    def pack(saved: Tensor) -> Callable[[], Tensor]:
        if saved.untyped_storage().data_ptr() != address:
            detached = saved.detach()
            return lambda: detached
        shape, strides, start = saved.shape, saved.stride(), saved.storage_offset()
        return lambda: load().as_strided(shape, strides, start)

    return torch.autograd.graph.saved_tensors_hooks(pack, lambda unpack: unpack())
