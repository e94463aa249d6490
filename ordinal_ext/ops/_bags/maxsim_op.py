"""The native op behind `maxsim`, and its gradient.

The documents, and what describes them, have a leading dimension of groups. The queries divide into
as many equal runs, and each run meets its own group.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ordinal_ext.ops._autograd import Dims, Outputs, differentiable
from ordinal_ext.ops._bags import native, tracing, vmap


def _fake(
    queries: Tensor,
    documents: Tensor,
    offsets: Tensor | None,
    lengths: Tensor | None,
    candidates: Tensor | None,
    query_mask: Tensor | None,
    document_mask: Tensor | None,
    keeps_winners: bool,
    allow_tf32: bool,
) -> Outputs:
    if torch.onnx.is_in_onnx_export():  # the exporter's own error would name only the op
        tracing.refuse_onnx()
    if candidates is not None:
        columns = candidates.shape[1]
    elif offsets is not None:
        columns = offsets.shape[1] - 1
    else:
        columns = (documents if lengths is None else lengths).shape[1]
    count, rows = queries.shape[0], queries.shape[1] if keeps_winners else 0
    return (
        queries.new_empty(count, columns, dtype=torch.promote_types(queries.dtype, torch.float32)),
        queries.new_empty(count, columns, rows, dtype=torch.int64),
    )


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Outputs) -> None:
    *tensors, ctx.kept_winners, ctx.allow_tf32 = inputs
    ctx.set_materialize_grads(False)
    masks = (None, None) if ctx.kept_winners else tensors[5:]
    ctx.save_for_backward(output[1], *masks, *tensors[:5])


def _backward(ctx: Any, grad_scores: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad
    result: list[Tensor | None] = [None] * len(wanted)
    if grad_scores is not None:
        winners, query_mask, document_mask, *inputs = ctx.saved_tensors
        if not ctx.kept_winners:  # as in a program that was exported without gradients
            winners = maxsim(*inputs, query_mask, document_mask, True, ctx.allow_tf32)[1]
        found = _maxsim_backward(*inputs, grad_scores, winners, *wanted[:2])
        result[:2] = [grad if want else None for grad, want in zip(found, wanted, strict=False)]
    return tuple(result)


def _fake_backward(queries: Tensor, documents: Tensor, *rest: Any) -> Outputs:
    pairs = zip((queries, documents), rest[-2:], strict=True)
    return tuple(rows.new_empty(rows.shape if want else (0,)) for rows, want in pairs)


def _all_samples_at_once(
    op: Callable[..., Outputs], samples: int, dims: Dims, inputs: tuple[Any, ...], shared: set[int]
) -> tuple[Outputs, Dims]:
    """Samples that share the inputs at `shared` become more queries, and others more groups."""
    dim = 1 if shared and all(dims[at] is None for at in shared) else 0
    tensors = [
        inputs[at] if stacked is None or (dim and at in shared) else _merge(stacked, dim)
        for at, stacked in enumerate(vmap.stack(samples, dims, inputs[:7]))
    ]
    outputs = op(*tensors, *inputs[7:])
    return tuple(_split(output, samples, dim) for output in outputs), (dim, dim)


def _merge(stacked: Tensor, dim: int) -> Tensor:
    return stacked.movedim(0, dim).flatten(0, 1)


def _split(merged: Tensor, samples: int, dim: int) -> Tensor:
    count = merged.shape[0] // samples
    return torch.unflatten(merged, 0, (count, samples) if dim else (samples, count))


def _vmap(op: Callable[..., Outputs], samples: int, dims: Dims, *inputs: Any) -> Any:
    return _all_samples_at_once(op, samples, dims, inputs, {1, 2, 3, 6})


def _vmap_backward(op: Callable[..., Outputs], samples: int, dims: Dims, *inputs: Any) -> Any:
    wants_documents = inputs[-1]  # and then each sample has a gradient of its own
    return _all_samples_at_once(op, samples, dims, inputs, set() if wants_documents else {1, 2, 3})


maxsim = differentiable(
    "maxsim", fake=_fake, setup_context=_setup_context, backward=_backward, vmap=_vmap
)
_maxsim_backward = differentiable(
    "maxsim_backward",
    fake=_fake_backward,
    setup_context=lambda ctx, inputs, output: None,
    backward=native.refuse_second_derivative,
    vmap=_vmap_backward,
)
