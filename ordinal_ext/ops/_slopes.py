"""The backward pass of a loss whose kernel gave the gradient, its slopes, with the value."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_PLAIN_CPU_KEYS = torch._C._dispatch_keys(torch.empty(0, device="cpu"))


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward mode is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def chain(slopes: Sequence[Tensor], grad_loss: Tensor) -> list[Tensor]:
    """Each of the saved `slopes` times `grad_loss`."""
    if _may_hand_over(grad_loss):
        return [slope.detach() for slope in slopes]
    return [slope * grad_loss for slope in slopes]


def _may_hand_over(grad_loss: Tensor) -> bool:
    """Whether the factor is known to be 1, and the graph is about to drop what it saved."""
    return (
        not torch.compiler.is_compiling()
        and not torch._C._autograd._get_current_graph_task_keep_graph()
        and not torch.is_grad_enabled()
        and not is_transformed()
        and not torch._C._len_torch_dispatch_stack()
        and torch._C._dispatch_keys(grad_loss) == _PLAIN_CPU_KEYS
        and grad_loss.item() == 1
    )


# The rules of an op whose outputs are a piecewise linear loss and its slopes in the first input.
# Those are piecewise constant, so holding them fixed makes higher derivatives right too.


def linear_fake(scores: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(scores.dtype, torch.float32)
    return scores.new_empty((), dtype=dtype), scores.new_empty(scores.shape, dtype=dtype)


def linear_setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1])


def linear_backward(ctx: Any, grad_loss: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    gradient = None if grad_loss is None else chain(ctx.saved_tensors, grad_loss)[0]
    return (gradient,) + (None,) * (len(ctx.needs_input_grad) - 1)
