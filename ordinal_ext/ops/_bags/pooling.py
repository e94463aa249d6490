"""From the users' arguments to one call of the native op."""

from typing import Any

import torch
from torch import Tensor

from ordinal_ext.ops._arguments import check_choice, check_integer, check_tensor, resolve_tf32
from ordinal_ext.ops._bags import layouts, native, tracing

ACTIVATIONS = (None, "relu", "tanh", "sigmoid")  # in the order of the C++ enum
_MAX_K = 64


def check_k(k: Any) -> int:
    number = check_integer("k", k)
    if not 1 <= number <= _MAX_K:
        raise ValueError(f"k is {k}, but must be in the range 1..{_MAX_K}")
    return number


def autocasts(tensor: Tensor) -> bool:
    """Autocast's own rule, which leaves float64 and integers alone."""
    if not torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu") or tensor.is_meta:
        return False
    return tensor.is_floating_point() and tensor.dtype != torch.float64


def autocast(tensor: Tensor) -> Tensor:
    if not autocasts(tensor):
        return tensor
    return tensor.to(torch.get_autocast_dtype("cuda" if tensor.is_cuda else "cpu"))


def pool_bags(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    layout: layouts.Layout,
    k: int | None = None,
    padding: int = 0,
    activation: str | None = None,
    return_indices: bool = False,
    allow_tf32: bool | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """`bag_topk_conv`, or without `k` `bag_max_conv`."""
    check_tensor("weight", weight)
    if bias is not None:
        check_tensor("bias", bias)
        bias = autocast(bias)
    padding = check_integer("padding", padding)
    check_choice("activation", activation, ACTIVATIONS)
    check_choice("return_indices", return_indices, (False, True))
    allow_tf32 = resolve_tf32(allow_tf32)
    x, offsets, lengths, order = layouts.resolve(x, *layout)
    if return_indices and padding and order is not None:
        raise ValueError(
            f"padding is {padding}, so a window can start at no row of x: with mask or batch it "
            "cannot go with return_indices"
        )

    inputs = autocast(x), autocast(weight), bias, offsets, lengths, order, padding
    if tracing.to_onnx():
        values, indices = tracing.bag_pool(*inputs, activation, k)
    else:
        code = ACTIVATIONS.index(activation)
        values, indices, _ = native.bag_pool(*inputs, code, k, 1, False, allow_tf32)
    if not return_indices:
        return values
    return values, indices if order is None else layouts.rows_at(indices, order, offsets)
