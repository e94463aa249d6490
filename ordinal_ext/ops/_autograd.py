"""Makes a native op differentiable in every mode that PyTorch runs in."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack, unwrap_if_dead
from torch.autograd import forward_ad
from torch.jit._trace import is_tracing

Outputs = tuple[Tensor, ...]
Dims = tuple[int | None, ...]  # for each input or output, its dimension of samples under `vmap`

_transformable: dict[str, Any] = {}  # for each op, the Function that `torch.func` accepts


def differentiable(
    name: str,
    *,
    fake: Callable[..., Outputs],
    setup_context: Callable[..., None],
    backward: Callable[..., tuple[Tensor | None, ...]],
    vmap: Callable[..., tuple[Outputs, Dims]] | None = None,
) -> Callable[..., Outputs]:
    """Register the op's fake, vmap and autograd rules, and return the function that calls it.

    No one mechanism serves every mode. Compiled and exported programs must hold the op itself, or
    they lose its backward; `torch.func` accepts only a Function with `setup_context`; and a plain
    Function has the least overhead, which is most of the time of a small call.

    `vmap(call, samples, dims, *inputs)` gives the outputs and their dims. By default it is a loop.
    """
    op = getattr(torch.ops.ordinal_ext, name).default
    torch.library.register_fake(op, fake)
    torch.library.register_autograd(op, backward, setup_context=setup_context)

    def run(*inputs: Any) -> Outputs:
        with torch._C._AutoDispatchBelowAutograd():
            outputs: Outputs = op._op(*inputs)
        return outputs

    def run_and_save(ctx: Any, *inputs: Any) -> Outputs:
        outputs = run(*inputs)
        setup_context(ctx, inputs, outputs)
        return outputs

    def call(*inputs: Any) -> Outputs:
        outputs: Outputs
        if torch.compiler.is_compiling() or is_tracing():
            outputs = _transform(name, *inputs) if _under_func_grad() else op(*inputs)
        elif torch._C._are_functorch_transforms_active():
            outputs = _transform(name, *inputs)
        elif torch.is_grad_enabled() or forward_ad._current_level >= 0:
            # All that `Function.apply` would do here before its native half, in less time.
            outputs = record(*[unwrap_if_dead(x) if type(x) is Tensor else x for x in inputs])
        else:
            outputs = run(*inputs)
        return outputs

    def batched(info: Any, dims: Dims, *inputs: Any) -> tuple[Outputs, Dims]:
        if info.batch_size == 0:  # nothing to run, but the outputs still have shapes
            sample = [x if dim is None else x.sum(dim) for x, dim in zip(inputs, dims, strict=True)]
            outputs = tuple(y.new_empty(0, *y.shape) for y in fake(*sample))
            return outputs, (0,) * len(outputs)
        if vmap is None:
            return _each_in_turn(call, info.batch_size, dims, *inputs)
        try:
            return vmap(call, info.batch_size, dims, *inputs)
        except (IndexError, ValueError):
            _each_in_turn(call, info.batch_size, dims, *inputs)  # raises in one sample's own terms
            raise

    torch.library.register_vmap(op, batched)
    plain = _function(name, forward=run_and_save, backward=backward)
    record = super(torch.autograd.Function, plain).apply
    _transformable[name] = _function(
        name, forward=run, setup_context=setup_context, backward=backward, vmap=batched
    )
    return call


def _transform(name: str, *inputs: Any) -> Any:
    return _transformable[name].apply(*inputs)


def _under_func_grad() -> bool:
    """Also has Dynamo take `_transform` whole. To say so at import would load all of Dynamo."""
    found = any(level.key() == TransformType.Grad for level in get_interpreter_stack() or ())
    if found:
        torch.compiler.allow_in_graph(_transform)
    return found


# `torch.compiler.assume_constant_result`: Dynamo runs the function, and does not trace it.
_under_func_grad._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _each_in_turn(
    call: Callable[..., Outputs], samples: int, dims: Dims, *inputs: Any
) -> tuple[Outputs, Dims]:
    # One `unbind`, because each `select` would have a gradient the size of all samples.
    pairs = zip(inputs, dims, strict=True)
    columns = [[x] * samples if dim is None else x.unbind(dim) for x, dim in pairs]
    outputs = tuple(map(torch.stack, zip(*map(call, *columns), strict=True)))
    return outputs, (0,) * len(outputs)


def _function(op_name: str, **methods: Callable[..., Any]) -> Any:
    """An `autograd.Function`, named after its op for the sake of profiles and error messages."""
    name = op_name.title().replace("_", "")
    members = {key: staticmethod(method) for key, method in methods.items()}
    return type(name, (torch.autograd.Function,), members)
