"""Runs a variant's library on tensors, and holds its result against the installed op's."""

import ctypes
from collections.abc import Callable

import torch
from torch import Tensor

import ordinal_ext  # noqa: F401 (defines the ops)
from tools.sweep.variants import Variant

_ARRAYS = "x weight lengths table values indices grad_values grad_x grad_weight"
_SIZES = "bags rows features filters window top device"
_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)


class Call(ctypes.Structure):
    """Mirrors `Call` in entry.cuh."""

    _fields_ = [
        *((name, ctypes.c_void_p) for name in _ARRAYS.split()),
        *((name, ctypes.c_int64) for name in _SIZES.split()),
        ("stream", ctypes.c_void_p),
        ("allocate", _Allocate),
    ]


class Problem:
    """The inputs and the right result of a variant's kernel. Its other variants share them."""

    def __init__(self, variant: Variant, x: Tensor, weight: Tensor, lengths: Tensor) -> None:
        ops, top = torch.ops.ordinal_ext, variant.kernel.top
        x, weight = x.to(variant.dtype), weight.to(variant.dtype)
        values, indices, table = ops.bag_pool(
            x, weight, None, None, lengths, None, 0, 0, top, 1, False, variant.precision == "tf32"
        )
        grad_values = values.sign()
        grad_x, grad_weight, _ = ops.bag_pool_backward(
            grad_values, None, indices, x, weight, table, None, 0, 0, 1, True, True, False
        )
        arrays = x, weight, lengths, table, values, indices, grad_values, grad_x, grad_weight
        self.arrays = dict(zip(_ARRAYS.split(), arrays, strict=True))
        self.sizes = len(lengths), *x.shape, len(weight), weight.shape[2], top, x.device.index or 0
        self.result = self.arrays[variant.kernel.result]
        self.expected = self.result.to(torch.float32, copy=True)

    def run(self, library: ctypes.CDLL, stream: int, allocate: Callable[[int], Tensor]) -> None:
        workspace = []

        def address_of(size: int) -> int:
            workspace.append(allocate(size))
            return workspace[-1].data_ptr()

        addresses = (array.data_ptr() for array in self.arrays.values())
        library.run.restype = ctypes.c_char_p
        call = Call(*addresses, *self.sizes, stream, _Allocate(address_of))
        if message := library.run(ctypes.byref(call)):
            raise RuntimeError(message.decode())

    def relative_error(self) -> float:
        return float((self.result - self.expected).norm() / self.expected.norm())
