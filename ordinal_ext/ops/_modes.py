"""Tells which of PyTorch's modes and transforms a call runs under, by public means."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap

is_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]


def is_transformed(tensor: Tensor) -> bool:
    """Whether `torch.func` or forward mode follows `tensor`."""
    if torch.compiler.is_compiling():
        from ordinal_ext.ops import _internals

        return _internals.is_transformed()
    return (
        debug_unwrap(tensor, recurse=False) is not tensor or unpack_dual(tensor).tangent is not None
    )


class _Probe(torch.autograd.Function):
    """Has no `setup_context`, so `torch.func` refuses it."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def is_under_func() -> bool:
    """Whether eager code runs inside a `torch.func` transform, whichever tensors that follows."""
    try:
        _Probe.apply()  # type: ignore[no-untyped-call]
    except RuntimeError:
        return True
    return False


def is_under_vmap() -> bool:
    if not is_under_func():
        return False
    from ordinal_ext.ops import _internals

    return _internals.is_under("Vmap")
