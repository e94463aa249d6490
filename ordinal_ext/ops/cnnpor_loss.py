"""CNNPOR's objective: cross-entropy plus the adjacent-rank hinge."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ordinal_ext.ops._arguments import check_integer, check_real, check_tensor
from ordinal_ext.ops._rows import (
    as_int64,
    check_floating,
    check_integral,
    check_same_device,
    check_same_shape,
    loss_dtype,
    repeatable_sum,
)
from ordinal_ext.ops.rank_hinge import adjacent_rank_hinge


def cnnpor_loss(
    logits: Tensor,
    scores: Tensor,
    ranks: Tensor,
    *,
    C: float = 1.0,
    margin: float = 1.0,
    pairs: str = "all",
    reduction: str = "mean",
    bridge_gaps: bool = False,
    class_weight: Tensor | None = None,
    paired: Tensor | None = None,
    ignore_index: int = -100,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """The cross-entropy of `logits`, plus `C` times the `adjacent_rank_hinge` of `scores`.

    Args:
        logits: `[N, K]`.
        scores: `[N]` or `[N, 1]`.
        ranks: `[N]` or `[N, 1]`: integers in `0..K-1`, or `ignore_index`.
        C: The weight of the hinge, at least 0.
        margin, pairs, bridge_gaps: As in `adjacent_rank_hinge`.
        reduction: `"sum"` or `"mean"`, for both terms.
        class_weight: `[K]`, as `weight` in `F.cross_entropy`. The hinge is not weighted.
        paired: A boolean `[N]`. True rows enter only the hinge, and false rows only the
            cross-entropy. With `None`, every row enters both.
        ignore_index: Rows of this rank take no part, and get zero gradient whatever they hold.
        sample_weight: `[N]`, at least 0. It multiplies each row's cross-entropy, as `class_weight`
            does, and gets no gradient. Pairs are not weighted, but a row of weight 0 is ignored.

    Returns:
        A scalar, in float32 for half-precision inputs. A term with no rows is 0.
    """
    return reduce_rows(
        row_terms(logits, scores, ranks, class_weight, paired, ignore_index, sample_weight),
        logits.shape[1],
        C=C,
        margin=margin,
        pairs=pairs,
        reduction=reduction,
        bridge_gaps=bridge_gaps,
        ignore_index=ignore_index,
    )


def row_terms(
    logits: Tensor,
    scores: Tensor,
    ranks: Tensor,
    class_weight: Tensor | None,
    paired: Tensor | None,
    ignore_index: int,
    sample_weight: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """All that the loss needs of each row: cross-entropy, weight, score, and rank in the hinge."""
    _check_rows(logits, scores, ranks, class_weight, paired)
    ignore_index = check_integer("ignore_index", ignore_index)
    ranks = as_int64(ranks.flatten())
    if sample_weight is not None:
        check_tensor("sample_weight", sample_weight)
        check_same_shape("sample_weight", sample_weight, "scores", scores)
        sample_weight = sample_weight.detach().flatten()
        ranks = ranks.masked_fill(sample_weight == 0, ignore_index)
    targets = ranks.clamp(0, logits.shape[1] - 1)
    classified = (ranks == targets) & (ranks != ignore_index)
    if paired is not None:
        classified = classified & ~paired.flatten()
        # A rank that is out of range stays, so that the hinge's kernel reports it.
        ranks = ranks.masked_fill(classified, ignore_index)

    # Masking the logits, and not only their losses, keeps a NaN out of the gradient.
    logits = torch.where(classified[:, None], logits.to(loss_dtype(logits)), 0)
    entropies = F.cross_entropy(logits, targets, reduction="none")
    weights = classified.to(logits.dtype)
    if class_weight is not None:
        weights = weights * class_weight.to(logits.dtype)[targets]
    if sample_weight is not None:
        weights = weights * sample_weight.to(logits.dtype)
    return entropies, weights, scores.flatten().to(loss_dtype(scores)), ranks


def reduce_rows(
    rows: Sequence[Tensor],
    num_ranks: int,
    *,
    C: float,
    margin: float,
    pairs: str,
    reduction: str,
    bridge_gaps: bool,
    ignore_index: int,
) -> Tensor:
    """The loss, from the `row_terms` of one process or of many."""
    C = check_real("C", C)
    if not 0 <= C < math.inf:
        raise ValueError(f"C is {C}, but must be finite and at least 0")
    entropies, weights, scores, ranks = rows
    hinge = adjacent_rank_hinge(
        scores,
        ranks,
        num_ranks,
        margin=margin,
        pairs=pairs,
        reduction=reduction,
        bridge_gaps=bridge_gaps,
        ignore_index=ignore_index,
    )
    if reduction == "mean":
        total = repeatable_sum(weights)
        weights = weights / total.masked_fill(total == 0, 1)
    return repeatable_sum(entropies * weights) + C * hinge


def _check_rows(
    logits: Tensor,
    scores: Tensor,
    ranks: Tensor,
    class_weight: Tensor | None,
    paired: Tensor | None,
) -> None:
    check_floating("logits", logits)
    if logits.dim() != 2 or logits.shape[1] == 0:
        raise ValueError(f"logits must be [N, K] with K > 0, but is {list(logits.shape)}")
    check_floating("scores", scores)
    check_integral("ranks", ranks)
    if scores.shape not in ((logits.shape[0],), (logits.shape[0], 1)):
        raise ValueError(
            f"scores has the shape {list(scores.shape)}, but logits has {logits.shape[0]} rows"
        )
    check_same_device("scores", scores, "logits", logits)
    check_same_shape("ranks", ranks, "scores", scores)
    if paired is not None:
        check_tensor("paired", paired)
        if paired.dtype != torch.bool:
            raise TypeError(f"paired must be a boolean mask, but is {paired.dtype}")
        check_same_shape("paired", paired, "scores", scores)
    if class_weight is not None:
        check_floating("class_weight", class_weight)
        if class_weight.shape != logits.shape[1:]:
            raise ValueError(
                f"class_weight has the shape {list(class_weight.shape)}, "
                f"but logits has {logits.shape[1]} columns"
            )
        check_same_device("class_weight", class_weight, "logits", logits)
