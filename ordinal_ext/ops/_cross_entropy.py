"""CNNPOR's cross-entropy in plain PyTorch ops, for what its fused op cannot do.

That is to stop between the rows and their sum, as a process group needs, and to differentiate
`class_weight`.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ordinal_ext.ops._rows import as_int64, loss_dtype, repeatable_sum

# Stands for the rank of a row whose sample weight is bad, so that every process learns of it.
_BAD_WEIGHT = -(2**63) + 1


def row_terms(
    logits: Tensor,
    scores: Tensor,
    ranks: Tensor,
    class_weight: Tensor | None,
    sample_weight: Tensor | None,
    paired: Tensor | None,
    ignore_index: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """All that the loss needs of each row: cross-entropy, weight, score, and rank in the hinge."""
    ranks, real = as_int64(ranks.flatten()), loss_dtype(logits)
    weights = torch.ones_like(ranks, dtype=real)
    if sample_weight is not None:
        given = sample_weight.detach().flatten().double()
        bad = ~((given >= 0) & (given < math.inf)) & (ranks != ignore_index)
        ranks = ranks.masked_fill(given == 0, ignore_index).masked_fill(bad, _BAD_WEIGHT)
        weights = given.to(real)
    targets = ranks.clamp(0, logits.shape[1] - 1)
    classified = (ranks == targets) & (ranks != ignore_index)
    if paired is not None:
        classified = classified & ~paired.flatten()
        # A rank that is out of range stays, so that the hinge's kernel reports it.
        ranks = ranks.masked_fill(classified, ignore_index)

    # Masking the logits, and not only their losses, keeps a NaN out of the gradient.
    logits = torch.where(classified[:, None], logits.to(real), 0)
    entropies = F.cross_entropy(logits, targets, reduction="none")
    weights = torch.where(classified, weights, 0)
    if class_weight is not None:
        weights = weights * class_weight.to(real)[targets]
    return entropies, weights, scores.flatten().to(loss_dtype(scores)), ranks


def check_weights(rows: Sequence[Tensor]) -> None:
    from ordinal_ext.ops import _internals

    _internals.assert_all(
        rows[3] != _BAD_WEIGHT, "each sample_weight must be finite and at least 0"
    )


def weighted_sum(rows: Sequence[Tensor], mean: bool) -> Tensor:
    """The cross-entropy, from the `row_terms` of one process or of many."""
    entropies, weights = rows[:2]
    if mean:
        total = repeatable_sum(weights)
        weights = weights / total.masked_fill(total == 0, 1)
    return repeatable_sum(entropies * weights)
