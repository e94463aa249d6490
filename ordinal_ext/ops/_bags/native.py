"""`bag_pool`, the native op behind every pooling function, and its gradient."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from ordinal_ext.ops._autograd import Outputs, differentiable
from ordinal_ext.ops._bags import tracing, vmap


def _fake(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    offsets: Tensor | None,
    lengths: Tensor | None,
    order: Tensor | None,
    padding: int,
    activation: int,
    top: int | None,
    groups: int,
    wide: bool,
    allow_tf32: bool,
) -> Outputs:
    if torch.onnx.is_in_onnx_export():  # the exporter's own error would name only the op
        tracing.refuse_onnx()
    if x.dim() == 3:
        bags = x.shape[0]
    elif offsets is not None:
        bags = offsets.numel() - 1
    elif lengths is not None:
        bags = lengths.numel()
    else:
        raise ValueError(f"a packed x, of shape {list(x.shape)}, needs lengths, offsets or batch")
    shape = (bags, weight.shape[0] // groups, *([] if top is None else [top]))
    dtype = torch.promote_types(x.dtype, torch.float32) if wide else x.dtype
    values, indices = x.new_empty(shape, dtype=dtype), x.new_empty(shape, dtype=torch.int64)
    return values, indices, indices.new_empty(2, bags + 1)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Outputs) -> None:
    x, weight, _, _, _, order, padding, activation, _, groups, _, _ = inputs
    values, indices, table = output
    ctx.options = padding, activation, groups
    ctx.set_materialize_grads(False)
    # Values that are not saved may be changed in place.
    ctx.save_for_backward(values if activation else None, indices, x, weight, table, order)


def _backward(ctx: Any, grad_values: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad
    result: list[Tensor | None] = [None] * len(wanted)
    if grad_values is not None:
        found = _bag_pool_backward(grad_values, *ctx.saved_tensors, *ctx.options, *wanted[:3])
        result[:3] = [grad if want else None for grad, want in zip(found, wanted, strict=False)]
    return tuple(result)


def _fake_backward(
    grad_values: Tensor,
    values: Tensor | None,
    indices: Tensor,
    x: Tensor,
    weight: Tensor,
    *rest: Any,
) -> Outputs:
    shapes, wanted = (x.shape, weight.shape, weight.shape[:1]), rest[-3:]
    return tuple(
        x.new_empty(shape if want else (0,)) for shape, want in zip(shapes, wanted, strict=True)
    )


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise RuntimeError(
        "bag_max_conv has no second derivative, and nor have bag_topk_conv and maxsim"
    )


bag_pool = differentiable(
    "bag_pool", fake=_fake, setup_context=_setup_context, backward=_backward, vmap=vmap.forward
)
_bag_pool_backward = differentiable(
    "bag_pool_backward",
    fake=_fake_backward,
    setup_context=lambda ctx, inputs, output: None,
    backward=refuse_second_derivative,
    vmap=vmap.backward,
)
