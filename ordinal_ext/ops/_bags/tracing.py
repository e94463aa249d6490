"""The pooling in standard operators, for ONNX; and what ONNX and TorchScript cannot take."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ordinal_ext.ops._modes import is_tracing, is_under_vmap

Function = TypeVar("Function", bound=Callable[..., Any])


def to_onnx() -> bool:
    tracing = torch.compiler.is_exporting() or is_tracing()  # far quicker to ask
    return tracing and torch.onnx.is_in_onnx_export()


def hides_values(tensor: Tensor) -> bool:
    """Whether the current mode forbids a shape that depends on what `tensor` holds."""
    return (
        torch.compiler.is_compiling()
        or is_tracing()
        or is_under_vmap()
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def refuse_onnx() -> NoReturn:
    raise RuntimeError(
        "to export bags to ONNX, pad them to [B, L, d] and pass lengths or a mask. Give "
        "torch.onnx.export the module itself, and not a program from torch.export"
    )


def refuse_script(*_: object) -> NoReturn:
    raise RuntimeError(
        "torch.jit.script cannot compile ordinal_ext's pooling; use torch.export or torch.jit.trace"
    )


def unscriptable(function: Function) -> Function:
    function.__prepare_scriptable__ = refuse_script  # type: ignore[attr-defined]
    return function


def mask_rows(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The op of that name."""
    kept, width = mask.bool().long(), mask.shape[1]
    rows, through = torch.arange(width, device=mask.device).expand_as(kept), kept.cumsum(1)
    positions = torch.where(mask.bool(), through - 1, width - 1 - (rows - through))
    return torch.zeros_like(kept).scatter(1, positions, rows), kept.sum(1)


def bag_pool(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    offsets: Tensor | None,
    lengths: Tensor | None,
    order: Tensor | None,
    padding: int,
    activation: str | None,
    top: int | None,
    groups: int = 1,
) -> tuple[Tensor, Tensor]:
    """The values and indices of the op of that name, for padded bags. It stores the responses."""
    if x.dim() != 3 or offsets is not None:
        refuse_onnx()
    dtype, real = x.dtype, torch.promote_types(x.dtype, torch.float32)
    filters = (weight if weight.dim() == 3 else weight[:, :, None]).to(real)
    bags, rows, window, k = x.shape[0], x.shape[1], int(filters.shape[2]), top or 1
    if lengths is None:
        lengths = torch.zeros(bags, dtype=torch.int64, device=x.device) + rows
    if order is not None:
        x = x.gather(1, order[:, :, None].expand_as(x))
    lengths = lengths.long()[:, None, None]

    # Zeros take the place of rows outside a bag. More follow, so that there are always k windows.
    windows = rows + 2 * padding + k
    positions = torch.arange(windows, device=x.device)
    x = torch.where(positions[:rows, None] < lengths, x.to(real), 0)
    x = F.pad(x, (0, 0, padding, padding + k + window - 1))
    x = torch.cat([x[:, tap : tap + windows] for tap in range(window)], 2)
    filters = filters.transpose(1, 2).reshape(groups, -1, x.shape[2])
    responses = x.reshape(groups, -1, x.shape[2]) @ filters.transpose(1, 2)
    responses = responses.reshape(bags, windows, filters.shape[1]).transpose(1, 2)

    counts = torch.where(lengths > 0, (lengths + 2 * padding - window + 1).clamp(min=1), 0)
    # ONNX does not say how NaN compares.
    keys = responses.masked_fill(responses.isnan(), torch.inf)
    indices = keys.masked_fill(positions >= counts, -torch.inf).topk(k).indices
    values = responses.gather(2, indices)
    values = values if bias is None else values + bias.to(real)[:, None]
    values = values if activation is None else getattr(torch, activation)(values)
    filling = positions[:k] >= counts
    values = values.masked_fill(filling, 0).to(dtype)
    indices = indices.masked_fill(filling, -1)
    return (values[:, :, 0], indices[:, :, 0]) if top is None else (values, indices)


def maxsim(
    queries: Tensor,
    documents: Tensor,
    lengths: Tensor | None,
    candidates: Tensor | None,
    query_mask: Tensor | None,
    document_mask: Tensor | None,
) -> Tensor:
    """The function of that name, for padded documents. Each row of a query is a filter."""
    if documents.dim() == 2:
        refuse_onnx()
    real = torch.promote_types(queries.dtype, torch.float32)
    corpus = [documents.to(queries.dtype).to(real), lengths, document_mask]
    if candidates is not None:
        corpus = [None if each is None else each[candidates.long().clamp(min=0)] for each in corpus]
    own = candidates is not None or documents.dim() == 4
    x, lengths, mask = (each.flatten(0, 1) if own and each is not None else each for each in corpus)
    assert x is not None
    order, lengths = (None, lengths) if mask is None else mask_rows(mask)
    count, rows, _ = queries.shape
    filters, groups = queries.flatten(0, 1), count if own else 1
    maxima, _ = bag_pool(x, filters, None, None, lengths, order, 0, None, None, groups)
    if own:
        maxima = maxima.reshape(count, -1, rows)
    else:
        maxima = maxima.reshape(-1, count, rows).transpose(0, 1)
    if query_mask is not None:
        maxima = torch.where(query_mask.bool()[:, None], maxima, 0)
    scores = maxima.sum(2)  # ONNX's runtimes may lack float64
    return scores if candidates is None else scores.masked_fill(candidates < 0, -torch.inf)
