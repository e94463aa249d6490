"""The hinge that pushes every positive above the top of the negatives."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ordinal_ext.ops._arguments import (
    check_at_least,
    check_choice,
    check_integer,
    check_real,
)
from ordinal_ext.ops._gradients import piecewise_linear
from ordinal_ext.ops._modes import is_tracing, is_transformed
from ordinal_ext.ops._rows import (
    FLOATS,
    as_int64,
    check_floating,
    check_real_tensor,
    check_same_shape,
    loss_dtype,
    repeatable_sum,
)


def pos_at_top_loss(
    scores: Tensor,
    labels: Tensor,
    *,
    margin: float = 1.0,
    top_k: int = 1,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """`max(0, margin + θ - score)` over the positives, where θ is the top of the negatives.

    Args:
        scores: `[N]`, or `[N, T]` for T tasks, each with its own θ.
        labels: In the shape of `scores`; `[N, 1]` also goes with `[N]`. Above 0 is positive.
        margin: By how much a positive should exceed θ.
        top_k: θ is the mean of this many highest negatives, or of all if there are fewer. The
            lowest index wins a tie.
        reduction: `"sum"`, or `"mean"` over each task's positives and then over the tasks that
            have both classes.
        ignore_index: Entries with this label take no part, and get zero gradient.

    Returns:
        A scalar, in float32 for half-precision scores. A task with one class contributes 0.
    """
    _check_rows(scores, labels)
    margin = check_real("margin", margin)
    if not -math.inf < margin < math.inf:
        raise ValueError(f"margin is {margin}, but must be finite")
    check_choice("reduction", reduction, ("mean", "sum"))
    options = (
        margin,
        check_at_least("top_k", top_k, 1),
        reduction == "mean",
        check_integer("ignore_index", ignore_index),
    )
    if labels.is_floating_point() and labels.dtype not in FLOATS:
        labels = labels.float()
    if not (is_tracing() or torch.compiler.is_exporting() or is_transformed(scores)):
        return _pos_at_top_loss(scores, labels, *options)[0]

    # The loss is piecewise linear. Written as its value plus its gradient times a change of 0, it
    # has every derivative in every mode, also in a stored program.
    loss, gradient = _loss_and_gradient(scores.detach(), labels.detach(), *options)
    scores = scores.to(gradient.dtype)
    change = torch.where(gradient != 0, scores - scores.detach().nan_to_num(0, 0, 0), 0)
    return loss + repeatable_sum((gradient * change).flatten())


def label_signs(labels: Tensor, ignore_index: int) -> Tensor:
    """1 for a positive, -1 for a negative and 0 for an ignored entry."""
    check_real_tensor("labels", labels)
    labels = labels.double() if labels.is_floating_point() else as_int64(labels)
    return torch.where(labels > 0, 1, -1).masked_fill(labels == ignore_index, 0)


def row_terms(scores: Tensor, labels: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """All that the loss needs of each row: its scores and its `label_signs`, both `[N, T]`."""
    _check_rows(scores, labels)
    signs = label_signs(labels, check_integer("ignore_index", ignore_index))
    scores = scores[:, None] if scores.dim() == 1 else scores
    return scores.to(loss_dtype(scores)), signs.reshape(scores.shape)


def _check_rows(scores: Tensor, labels: Tensor) -> None:
    check_floating("scores", scores)
    check_real_tensor("labels", labels)
    if scores.dim() not in (1, 2):
        raise ValueError(f"scores must be [N] or [N, T], but is {list(scores.shape)}")
    check_same_shape("labels", labels, "scores", scores)


_pos_at_top_loss = piecewise_linear("pos_at_top_loss")
_loss_and_gradient: Callable[..., tuple[Tensor, Tensor]] = (
    torch.ops.ordinal_ext.pos_at_top_loss.default
)
