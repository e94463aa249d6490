"""Each op in plain PyTorch: the definition that every back end is tested against.

These are slow, check nothing, and are never used as a fallback. The arguments are those of the
functions of the same names in `ordinal_ext`.
"""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def adjacent_rank_hinge(
    scores: Tensor,
    ranks: Tensor,
    num_ranks: int,
    *,
    margin: float = 1.0,
    pairs: str = "all",
    reduction: str = "mean",
    bridge_gaps: bool = False,
    ignore_index: int = -100,
) -> Tensor:
    values, ranks = scores.flatten().double(), ranks.flatten().long()
    present = ranks[ranks != ignore_index].unique().tolist()
    total, count = values[:0].sum(), 0
    for lower, higher in pairwise(present):
        if higher != lower + 1 and not bridge_gaps:
            continue
        low, high = values[ranks == lower], values[ranks == higher]
        if pairs == "aligned":
            low, high = low[: len(high)], high[: len(low)]
        else:
            low = low[:, None]
        gaps = margin + low - high
        total = total + torch.where(low.isfinite() & high.isfinite(), gaps, 0).relu().sum()
        count += gaps.numel()
        for paired in (low, high):
            total = total + (paired[~paired.isfinite()] * torch.nan).sum()
    loss = total / max(count, 1) if reduction == "mean" else total
    return loss.to(torch.promote_types(scores.dtype, torch.float32))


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
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    scores, ranks = scores.flatten(), ranks.flatten().long()
    weights = torch.ones_like(ranks) if sample_weight is None else sample_weight.detach().flatten()
    classified = ranked = (ranks != ignore_index) & (weights != 0)
    if paired is not None:
        classified, ranked = classified & ~paired, ranked & paired
    targets, weights = ranks[classified], weights[classified].to(logits.dtype)
    if class_weight is not None:
        weights = weights * class_weight.to(logits.dtype)[targets]
    entropy = (weights * F.cross_entropy(logits[classified], targets, reduction="none")).sum()
    if reduction == "mean" and weights.any():
        entropy = entropy / weights.sum()
    return entropy + C * adjacent_rank_hinge(
        scores[ranked],
        ranks[ranked],
        logits.shape[1],
        margin=margin,
        pairs=pairs,
        reduction=reduction,
        bridge_gaps=bridge_gaps,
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
    tasks = (scores if scores.dim() == 2 else scores[:, None]).double().T
    total, count = tasks.flatten()[:0].sum(), 0
    for values, label in zip(tasks, labels.double().reshape(tasks.T.shape).T, strict=True):
        kept = label != ignore_index
        positives, negatives = values[kept & (label > 0)], values[kept & ~(label > 0)]
        if len(positives) and len(negatives):
            theta = negatives.sort(descending=True, stable=True).values[:top_k].mean()
            hinges = (margin + theta - positives).relu()
            total = total + (hinges.mean() if reduction == "mean" else hinges.sum())
            count += 1
    loss = total / max(count, 1) if reduction == "mean" else total
    return loss.to(torch.promote_types(scores.dtype, torch.float32))


def bag_max_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    activation: str | None = None,
    return_indices: bool = False,
    **options: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    options |= {"lengths": lengths, "offsets": offsets, "activation": activation}
    values, indices = bag_topk_conv(x, weight, bias, k=1, return_indices=True, **options)
    return (values[..., 0], indices[..., 0]) if return_indices else values[..., 0]


def bag_topk_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    k: int,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    mask: Tensor | None = None,
    batch: Tensor | None = None,
    num_bags: int | None = None,
    padding: int = 0,
    activation: str | None = None,
    return_indices: bool = False,
    allow_tf32: bool | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    real = torch.promote_types(x.dtype, torch.float32)
    filters = (weight if weight.dim() == 3 else weight[:, :, None]).to(real)
    count, _, window = filters.shape
    nothing = x.flatten()[:0].sum() + filters.flatten()[:0].sum()  # keeps empty bags in the graph
    values = [nothing.expand(0, count, k)]
    indices = [torch.empty(0, count, k, dtype=torch.int64, device=x.device)]
    for bag, rows in _split_bags(x.to(real), lengths, offsets, mask, batch, num_bags):
        if len(bag) == 0:
            values.append(filters.new_zeros(1, count, k))
            indices.append(indices[0].new_full((1, count, k), -1))
            continue
        bag = F.pad(bag, (0, 0, padding, max(padding, window - len(bag) - padding)))
        responses = bag.unfold(0, window, 1).flatten(1) @ filters.flatten(1).T
        # Both put NaN first, and then the first of equal responses. `max` is far quicker.
        best, winners = (
            responses.max(dim=0, keepdim=True)
            if k == 1
            else responses.sort(dim=0, descending=True, stable=True)
        )
        best, winners = best[:k], winners[:k]
        best = best if bias is None else best + bias.to(real)
        best = best if activation is None else getattr(torch, activation)(best)
        winners = winners if rows is None or padding else rows[winners]
        values.append(F.pad(best.T, (0, k - len(best)))[None])
        indices.append(F.pad(winners.T, (0, k - len(best)), value=-1)[None])
    pooled = torch.cat(values).to(x.dtype)
    return (pooled, torch.cat(indices)) if return_indices else pooled


def _split_bags(
    x: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    mask: Tensor | None,
    batch: Tensor | None,
    num_bags: int | None,
) -> list[tuple[Tensor, Tensor | None]]:
    """Each bag and, where indices count the rows of x, the numbers of its rows."""
    if mask is not None:
        return [(bag[kept], kept.nonzero()[:, 0]) for bag, kept in zip(x, mask.bool(), strict=True)]
    if batch is not None:
        count = max(batch.tolist(), default=-1) + 1 if num_bags is None else num_bags
        members = ((batch.long() == b).nonzero()[:, 0] for b in range(count))
        return [(x[rows], rows) for rows in members]
    lengths = lengths if offsets is None else offsets.diff()
    if lengths is None:
        return [(bag, None) for bag in x]
    if x.dim() == 3:
        return [(bag[:length], None) for bag, length in zip(x, lengths.tolist(), strict=True)]
    return [(bag, None) for bag in x.split(lengths.tolist())] if len(lengths) else []


def maxsim(
    queries: Tensor,
    documents: Tensor,
    *,
    query_mask: Tensor | None = None,
    document_mask: Tensor | None = None,
    document_lengths: Tensor | None = None,
    document_offsets: Tensor | None = None,
    candidates: Tensor | None = None,
    allow_tf32: bool | None = None,
) -> Tensor:
    real = torch.promote_types(queries.dtype, torch.float32)
    queries, documents, own = queries.to(real), documents.to(real), documents.dim() == 4
    layout = {"mask": document_mask, "lengths": document_lengths, "offsets": document_offsets}
    scores = []
    for q, query in enumerate(queries):
        rows = query if query_mask is None else query[query_mask[q].bool()]
        bags: dict[str, Any] = {
            name: value[q] if own else value for name, value in layout.items() if value is not None
        }
        maxima = bag_max_conv(documents[q] if own else documents, rows, **bags)
        assert isinstance(maxima, Tensor)
        totals = maxima.sum(1)
        if candidates is not None:
            totals = F.pad(totals, (0, 1), value=-torch.inf)[candidates[q].long()]
        scores.append(totals)
    return torch.stack(scores) if scores else queries.new_empty(0, 0)
