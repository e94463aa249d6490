"""The rules of `bag_max`, which only programs exported with version 0.1.0 call."""

from typing import Any

from ordinal_ext.ops._autograd import Outputs, differentiable
from ordinal_ext.ops._bags import native


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Outputs) -> None:
    x, weight, _, offsets, lengths, padding, activation = inputs
    values, indices = output
    ctx.options = padding, activation
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(values if activation else None, indices, x, weight, offsets, lengths)


_backward = native.backward_op("bag_max_backward")
differentiable(
    "bag_max",
    fake=lambda *inputs: native.fake(*inputs[:5])[:2],
    setup_context=_setup_context,
    backward=lambda ctx, grad_values, _: native.gradients(_backward, ctx, grad_values),
)
