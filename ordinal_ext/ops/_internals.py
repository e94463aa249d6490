"""All that the package needs of torch's private names, and of its compiler.

Import this inside the function that needs it, once a compiler, `torch.func` or a process group is
known to be at work. A renamed symbol then breaks only that feature, and others never load Dynamo.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from ordinal_ext.ops._registry import TRANSFORMABLE

Function = TypeVar("Function", bound=Callable[..., Any])


def _run_while_tracing(function: Function) -> Function:
    return cast(Function, torch.compiler.assume_constant_result(function))


def _take_whole(function: Function) -> Function:
    return cast(Function, torch.compiler.allow_in_graph(function))


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work, in terms that Dynamo traces."""
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


@_run_while_tracing
def is_under(transform: str) -> bool:
    """Whether this runs inside `torch.func`'s "Grad" or "Vmap"."""
    levels = torch._C._functorch.get_interpreter_stack() or ()
    return any(level.key().name == transform for level in levels)


@_take_whole
def apply_transformable(name: str, *inputs: Any) -> Any:
    """If Dynamo traced into the Function, it would lose its `vmap` rule."""
    return TRANSFORMABLE[name].apply(*inputs)


@_run_while_tracing
def matmul_precision() -> str:
    """Dynamo cannot trace the setting, but compiles again when it changes."""
    return str(torch.backends.cuda.matmul.fp32_precision)


def assert_all(valid: Tensor, message: str) -> None:
    """An assertion on the device, which does not wait for it."""
    # `vmap` cannot assert for each sample, and `_is_all_true` answers for all at once.
    torch._assert_async(valid._is_all_true() if is_transformed() else valid.all(), message)


def find_group(name: Any) -> "dist.ProcessGroup":
    return torch._C._distributed_c10d._resolve_process_group(name)
