"""Makes a native op differentiable in every mode that PyTorch runs in."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ordinal_ext.ops._modes import is_tracing, is_under_func
from ordinal_ext.ops._registry import TRANSFORMABLE, declare

Outputs = tuple[Tensor, ...]
Dims = tuple[int | None, ...]  # for each input or output, its dimension of samples under `vmap`


def differentiable(
    name: str,
    *,
    fake: Callable[..., Outputs],
    setup_context: Callable[..., None],
    backward: Callable[..., tuple[Tensor | None, ...]],
    vmap: Callable[..., tuple[Outputs, Dims]] | None = None,
    eager: Callable[..., Outputs] | None = None,
) -> Callable[..., Outputs]:
    """Register the op's fake, vmap and autograd rules, and return the function that calls it.

    No one mechanism serves every mode. Compiled and exported programs must hold the op itself, or
    they lose its backward; `torch.func` accepts only a Function with `setup_context`; and a plain
    Function has the least overhead, which is most of the time of a small call.

    `vmap(call, samples, dims, *inputs)` gives the outputs and their dims. By default it is a loop.
    `eager` takes the place of the plain Function, and may leave out all but the first output.
    """
    op, kernel = declare(name)
    torch.library.register_fake(op, fake)
    torch.library.register_fake(kernel, fake)
    torch.library.register_autograd(op, backward, setup_context=setup_context)

    def run_and_save(ctx: Any, *inputs: Any) -> Outputs:
        outputs: Outputs = kernel(*inputs)
        setup_context(ctx, inputs, outputs)
        return outputs

    def call_in_any_mode(*inputs: Any) -> Any:
        if not (is_compiling() or is_tracing()):
            return TRANSFORMABLE[name].apply(*inputs)
        from ordinal_ext.ops import _internals

        if _internals.is_under("Grad"):
            return _internals.apply_transformable(name, *inputs)
        return op(*inputs)

    def call(*inputs: Any) -> Any:
        if not (is_compiling() or is_tracing()):
            try:
                return apply_plain(*inputs)
            except RuntimeError:  # to ask beforehand would slow every other call
                if not is_under_func() and not _holds_inference_tensor(inputs):
                    raise
        return call_in_any_mode(*inputs)

    def batched(
        call: Callable[..., Outputs], info: Any, dims: Dims, *inputs: Any
    ) -> tuple[Outputs, Dims]:
        if info.batch_size == 0:  # nothing to run, but the outputs still have shapes
            sample = [x if dim is None else x.sum(dim) for x, dim in zip(inputs, dims, strict=True)]
            outputs = tuple(y.new_empty(0, *y.shape) for y in fake(*sample))
            return outputs, (0,) * len(outputs)
        if vmap is None:
            return _each_in_turn(call, info.batch_size, dims, *inputs)
        try:
            return vmap(call, info.batch_size, dims, *inputs)
        except (IndexError, ValueError):  # raise it again, in one sample's own terms
            _each_in_turn(call, info.batch_size, dims, *inputs)
            raise

    torch.library.register_vmap(op, partial(batched, op))
    apply_plain = eager or named_function(name, forward=run_and_save, backward=backward).apply
    TRANSFORMABLE[name] = named_function(
        name,
        forward=lambda *inputs: op(*inputs),
        setup_context=setup_context,
        backward=backward,
        vmap=partial(batched, call_in_any_mode),
    )
    return call


def _holds_inference_tensor(inputs: tuple[Any, ...]) -> bool:
    """A plain Function may save inputs that the others do not, and these cannot be saved."""
    return any(isinstance(x, Tensor) and x.is_inference() for x in inputs)


def _each_in_turn(
    call: Callable[..., Outputs], samples: int, dims: Dims, *inputs: Any
) -> tuple[Outputs, Dims]:
    # One `unbind`, because each `select` would have a gradient the size of all samples.
    pairs = zip(inputs, dims, strict=True)
    columns = [[x] * samples if dim is None else x.unbind(dim) for x, dim in pairs]
    outputs = tuple(map(torch.stack, zip(*map(call, *columns), strict=True)))
    return outputs, (0,) * len(outputs)


def named_function(op_name: str, **methods: Callable[..., Any]) -> Any:
    """An `autograd.Function`, named after its op for the sake of profiles and error messages."""
    name = op_name.title().replace("_", "")
    members = {key: staticmethod(method) for key, method in methods.items()}
    return type(name, (torch.autograd.Function,), members)
