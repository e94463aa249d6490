"""The autograd rules of a loss whose kernel gives the gradients with the value."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_dynamo_compiling

from ordinal_ext.ops._autograd import Outputs, differentiable, named_function
from ordinal_ext.ops._registry import op_and_kernel


def eager_loss(name: str, *, learnt: int, tensors: int) -> Callable[..., Outputs]:
    """A call of the op that gives the loss alone, in the least time.

    The op's first inputs are `tensors` tensors, and its outputs after the loss are the gradients of
    the first `learnt` of those. For a batch of ordinary size, autograd's charge for each input,
    output and product is most of the call. So the first backward pass hands over the kernel's own
    gradients. Any other, and one that is itself differentiated, runs the op again.
    """
    op, kernel = op_and_kernel(name)

    def forward(ctx: Any, inputs: tuple[Any, ...], *_: Tensor) -> Tensor:
        outputs: Outputs = kernel(*inputs)
        ctx.save_for_backward(*inputs[:tensors])
        ctx.options, ctx.unused = inputs[tensors:], [outputs[1 : 1 + learnt]]
        return outputs[0]

    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        if is_dynamo_compiling() or torch.is_grad_enabled() or not ctx.unused:
            gradients = op(*ctx.saved_tensors, *ctx.options)[1 : 1 + learnt]
        else:
            gradients = ctx.unused.pop()
            if _is_one(grad_loss):
                return None, *gradients
        return None, *(gradient * grad_loss for gradient in gradients)

    apply = named_function(name, forward=forward, backward=backward).apply
    return lambda *inputs: (apply(inputs, *inputs[:learnt]),)


def _is_one(factor: Tensor) -> bool:
    """Whether it is a plain 1, and can be read without a wait."""
    if type(factor) is not Tensor or not factor.is_cpu:
        return False
    try:
        return factor.item() == 1 and unpack_dual(factor).tangent is None
    except RuntimeError:  # it is batched or traced
        return False


def piecewise_linear(name: str) -> Callable[..., Outputs]:
    """Makes differentiable an op whose outputs are such a loss and its gradient in the first input.

    That gradient is piecewise constant, so holding it fixed makes higher derivatives right too.
    """
    eager = eager_loss(name, learnt=1, tensors=2)
    return differentiable(
        name, fake=_fake, setup_context=_setup_context, backward=_backward, eager=eager
    )


def _fake(scores: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(scores.dtype, torch.float32)
    return scores.new_empty((), dtype=dtype), scores.new_empty(scores.shape, dtype=dtype)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, grad_loss: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    gradient = None if grad_loss is None else ctx.saved_tensors[0] * grad_loss
    return (gradient,) + (None,) * (len(ctx.needs_input_grad) - 1)
