"""The layer that pools graded bags."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ordinal_ext.data import memory
from ordinal_ext.data.datasets import Batch
from ordinal_ext.training.cnnpor.ensemble import LR_MULTIPLIER, MemberMLP
from ordinal_ext.training.scaling import Standardise
from ordinal_ext.training.top_pooling import pool_top

Chunks = Callable[[], Iterator[Batch]]  # reads scaled rows and their lengths afresh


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

    def pool_in_chunks(self, chunks: Chunks, count: int) -> tuple[Tensor, Tensor]:
        """`forward`'s arguments for `count` bags, holding only one chunk's rows at a time."""
        joined = _PoolInChunks.apply(self.filters, self.top, chunks, count)  # type: ignore[no-untyped-call]
        return joined[:, : len(self.filters)], joined[:, len(self.filters) :].detach()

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


class _PoolInChunks(torch.autograd.Function):
    """Each bag's pooled responses beside its summary. Backward reads and pools the bags again."""

    @staticmethod
    def forward(ctx: Any, filters: Tensor, top: int, chunks: Chunks, count: int) -> Tensor:
        kind = filters.device.type
        dtype, enabled = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        ctx.save_for_backward(filters)
        ctx.top, ctx.chunks = top, chunks
        ctx.autocast = partial(torch.autocast, kind, dtype, enabled, cache_enabled=False)
        parts = (
            torch.cat([pool_top(x, filters, k=top, lengths=n).float(), summarise(x, n)], 1)
            for x, n in chunks()
        )
        return memory.collect(parts, count)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        filters, start = ctx.saved_tensors[0].detach().requires_grad_(), 0
        gradient = torch.zeros_like(filters)
        for x, lengths in ctx.chunks():
            with torch.enable_grad(), ctx.autocast():
                pooled = pool_top(x, filters, k=ctx.top, lengths=lengths).float()
            share = upstream[start : start + len(lengths), : len(filters)]
            gradient += torch.autograd.grad(pooled, filters, share)[0]
            start += len(lengths)
        return gradient, None, None, None
