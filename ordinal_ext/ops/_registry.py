"""The native ops that Python knows. Each is declared once, by the module that gives its rules."""

from typing import Any, NoReturn

import torch

from ordinal_ext._native import missing_cuda

OPS: list[str] = []
TRANSFORMABLE: dict[str, Any] = {}  # for each op, the `autograd.Function` that `torch.func` accepts

_library = torch.library.Library("ordinal_ext", "IMPL")


def op_and_kernel(name: str) -> tuple[Any, Any]:
    """The op, and its twin that autograd passes by: see csrc/binding/library.h."""
    namespace = torch.ops.ordinal_ext
    return getattr(namespace, name).default, getattr(namespace, f"{name}_kernel").default


def declare(name: str) -> tuple[Any, Any]:
    """Lists the op, and returns it with its twin."""
    twin = f"{name}_kernel"
    OPS.extend((name, twin))
    _library.impl(twin, torch.library.fallthrough_kernel, "Autograd")
    if missing_cuda():
        _library.impl(name, _refuse_cuda, "CUDA")
        _library.impl(twin, _refuse_cuda, "CUDA")
    return op_and_kernel(name)


def _refuse_cuda(*_: object) -> NoReturn:
    raise RuntimeError(f"a tensor is on a GPU, but {missing_cuda()}")
