"""The two ops that programs exported with version 0.1 hold, in terms of `bag_pool`."""

from typing import Any

import torch

from ordinal_ext.ops._autograd import Outputs

_pool = torch.ops.ordinal_ext.bag_pool.default
_pool_backward = torch.ops.ordinal_ext.bag_pool_backward.default


def _bag_max(*inputs: Any) -> Outputs:
    *tensors, padding, activation = inputs
    values, indices, _ = _pool(*tensors, None, padding, activation, None, 1, False, False)
    return values, indices


def _bag_max_backward(*inputs: Any) -> Outputs:
    *winners, x, weight, offsets, lengths, padding, activation = inputs[:-3]
    wanted = inputs[-3:]
    bags = offsets, lengths, None, padding, activation, None, 1, False, False
    *_, table = _pool(x.detach(), weight.detach()[:0], None, *bags)  # no filters, so no product
    return tuple(_pool_backward(*winners, x, weight, table, None, padding, activation, 1, *wanted))


_library = torch.library.Library("ordinal_ext", "FRAGMENT")
_library.define(
    "bag_max(Tensor x, Tensor weight, Tensor? bias, Tensor? offsets, Tensor? lengths, "
    "int padding, int activation) -> (Tensor, Tensor)"
)
_library.define(
    "bag_max_backward(Tensor grad_values, Tensor? values, Tensor indices, Tensor x, "
    "Tensor weight, Tensor? offsets, Tensor? lengths, int padding, int activation, "
    "bool wants_x, bool wants_weight, bool wants_bias) -> (Tensor, Tensor, Tensor)"
)
_library.impl("bag_max", _bag_max, "CompositeImplicitAutograd")
_library.impl("bag_max_backward", _bag_max_backward, "CompositeImplicitAutograd")
