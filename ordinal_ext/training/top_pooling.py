"""The pooling behind the setting `pool_top`."""

from typing import Any

from torch import Tensor

from ordinal_ext import bag_max_conv, bag_topk_conv


def top_responses(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, k: int, **options: Any
) -> tuple[Tensor, Tensor]:
    """`bag_topk_conv`'s values and indices, from the quicker op where `k` is 1."""
    if k > 1:
        return bag_topk_conv(x, weight, bias, k=k, return_indices=True, **options)
    values, winners = bag_max_conv(x, weight, bias, return_indices=True, **options)
    return values[..., None], winners[..., None]


def pool_top(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, k: int, **options: Any
) -> Tensor:
    """`[B, m]`: the mean of each filter's `k` highest responses, or of all that a bag has."""
    if k == 1:
        return bag_max_conv(x, weight, bias, return_indices=False, **options)
    values, winners = top_responses(x, weight, bias, k=k, **options)
    return values.sum(2) / count_winners(winners)


def pooling_outputs(filters: int, k: int) -> int:
    """What pooling one bag takes, in float32 values: each winner's response and int64 index."""
    return 3 * filters * k


def count_winners(winners: Tensor) -> Tensor:
    """`[B, 1]`: how many responses a bag's means are over. An empty bag's 0 is divided by 1."""
    return (winners[:, :1] >= 0).sum(2).clamp(min=1)
