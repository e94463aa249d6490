"""CNNPOR's objective: cross-entropy plus the adjacent-rank hinge."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ordinal_ext.ops import _cross_entropy
from ordinal_ext.ops._arguments import check_real, check_tensor
from ordinal_ext.ops._autograd import differentiable
from ordinal_ext.ops._gradients import eager_loss
from ordinal_ext.ops._modes import is_transformed
from ordinal_ext.ops._rows import (
    FLOATS,
    check_floating,
    check_integral,
    check_real_tensor,
    check_same_device,
    check_same_shape,
    loss_dtype,
    repeatable_sum,
)
from ordinal_ext.ops.rank_hinge import hinge_options, rank_hinge

Gather = Callable[[Sequence[Tensor]], Sequence[Tensor]]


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
    options = hinge_options(margin, pairs, reduction, bridge_gaps, ignore_index)
    return loss_of_rows(logits, scores, ranks, class_weight, sample_weight, paired, C, options)


def loss_of_rows(
    logits: Tensor,
    scores: Tensor,
    ranks: Tensor,
    class_weight: Tensor | None,
    sample_weight: Tensor | None,
    paired: Tensor | None,
    C: float,
    options: tuple[float, bool, bool, bool, int],
    gather: Gather | None = None,
) -> Tensor:
    """`cnnpor_loss` with `hinge_options`, over the rows that `gather` makes of these."""
    if type(C) is not float:
        C = check_real("C", C)
    if not 0 <= C < math.inf:
        raise ValueError(f"C is {C}, but must be finite and at least 0")
    if gather is None and class_weight is sample_weight is paired is None and not is_compiling():
        # The op refuses all that the checks do, which would be a tenth of a small call.
        try:
            if logits.dtype is scores.dtype:
                return _fused(logits, scores, ranks, None, None, None, C, *options)[0]
        except Exception:
            _check_rows(logits, scores, ranks, None, None, None)  # to name the cause
            raise

    _check_rows(logits, scores, ranks, class_weight, sample_weight, paired)
    if gather is None and _can_fuse(class_weight, C):
        if (logits.dtype == torch.float64) != (scores.dtype == torch.float64):
            logits, scores = logits.double(), scores.double()
        if sample_weight is not None:
            sample_weight = sample_weight.detach()
            if sample_weight.dtype not in FLOATS:
                sample_weight = sample_weight.double()
        return _fused(logits, scores, ranks, class_weight, sample_weight, paired, C, *options)[0]

    _, _, mean, _, ignore_index = options
    rows: Sequence[Tensor] = _cross_entropy.row_terms(
        logits, scores, ranks, class_weight, sample_weight, paired, ignore_index
    )
    rows = rows if gather is None else gather(rows)
    if gather is not None or sample_weight is not None:
        _cross_entropy.check_weights(rows)
    entropy = _cross_entropy.weighted_sum(rows, mean)
    return entropy + C * rank_hinge(*rows[2:], logits.shape[1], *options)[0]


def _can_fuse(class_weight: Tensor | None, C: float) -> bool:
    if class_weight is not None and (class_weight.requires_grad or is_transformed(class_weight)):
        return False
    if not is_compiling():
        return True
    # An op holds a float as a constant, so a schedule of C would compile at every step.
    return torch.fx.experimental.symbolic_shapes.has_static_value(C)


def _fake(logits: Tensor, scores: Tensor, ranks: Tensor, *_: Any) -> tuple[Tensor, ...]:
    _check_rows(logits, scores, ranks, None, None, None)
    shapes = (), logits.shape, scores.shape, logits.shape[:1]
    return tuple(logits.new_empty(shape, dtype=loss_dtype(logits)) for shape in shapes)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[2:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:])


def _backward(
    ctx: Any, grad_loss: Tensor | None, grad_logit_gradient: Tensor | None, *_: None
) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad
    if wanted[3]:
        raise RuntimeError("class_weight needs a gradient, but did not when this program was made")
    logit_gradient, score_gradient, row_weights = ctx.saved_tensors
    grad_logits = grad_scores = None
    if grad_loss is not None:
        grad_logits, grad_scores = logit_gradient * grad_loss, score_gradient * grad_loss
    if grad_logit_gradient is not None:
        second = _hessian_product(logit_gradient, row_weights, grad_logit_gradient)
        grad_logits = second if grad_logits is None else grad_logits + second
    return (grad_logits, grad_scores) + (None,) * (len(wanted) - 2)


def _hessian_product(gradient: Tensor, row_weights: Tensor, vector: Tensor) -> Tensor:
    """A row's gradient is its weight times `softmax - one_hot`, so it gives the softmax back."""
    weights = row_weights[:, None]
    errors = gradient / weights.masked_fill(weights == 0, 1)
    grades = torch.arange(gradient.shape[1], device=gradient.device)
    softmax = errors + (errors.argmin(dim=1, keepdim=True) == grades)
    return weights * softmax * (vector - repeatable_sum(softmax * vector)[:, None])


def _check_rows(
    logits: Tensor,
    scores: Tensor,
    ranks: Tensor,
    class_weight: Tensor | None,
    sample_weight: Tensor | None,
    paired: Tensor | None,
) -> None:
    check_floating("logits", logits)
    shape = logits.shape
    if len(shape) != 2 or shape[1] == 0:
        raise ValueError(f"logits must be [N, K] with K > 0, but is {list(shape)}")
    check_floating("scores", scores)
    check_integral("ranks", ranks)
    if scores.shape not in ((shape[0],), (shape[0], 1)):
        raise ValueError(
            f"scores has the shape {list(scores.shape)}, but logits has {shape[0]} rows"
        )
    check_same_device("scores", scores, "logits", logits)
    check_same_shape("ranks", ranks, "scores", scores)
    if sample_weight is not None:
        check_real_tensor("sample_weight", sample_weight)
        check_same_shape("sample_weight", sample_weight, "scores", scores)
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


_fused = differentiable(
    "cnnpor_loss",
    fake=_fake,
    setup_context=_setup_context,
    backward=_backward,
    eager=eager_loss("cnnpor_loss", learnt=2, tensors=6),
)
