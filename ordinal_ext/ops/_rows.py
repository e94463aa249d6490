"""The checks and conversions of rows that the losses share."""

import torch
from torch import Tensor

from ordinal_ext.ops._arguments import check_tensor

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def check_floating(name: str, value: Tensor) -> None:
    check_tensor(name, value)
    if value.dtype not in FLOATS:
        raise TypeError(
            f"{name} must be float32, float64, bfloat16 or float16, but is {value.dtype}"
        )


def check_integral(name: str, value: Tensor) -> None:
    check_tensor(name, value)
    if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise TypeError(f"{name} must have an integer dtype, but is {value.dtype}")


def check_real_tensor(name: str, value: Tensor) -> None:
    check_tensor(name, value)
    if value.is_complex():
        raise TypeError(f"{name} must be real, but is {value.dtype}")


def check_same_device(name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    if value.device != other.device:
        raise ValueError(f"{name} is on {value.device}, but {other_name} is on {other.device}")


def check_same_shape(name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    """`[N, 1]` also goes with `[N]`."""
    shape, other_shape = value.shape, other.shape
    if shape != other_shape and _without_column(shape) != _without_column(other_shape):
        raise ValueError(
            f"{name} has the shape {list(shape)}, but {other_name} has {list(other_shape)}"
        )
    check_same_device(name, value, other_name, other)


def _without_column(shape: torch.Size) -> tuple[int, ...]:
    return shape[:1] if len(shape) == 2 and shape[1] == 1 else shape


def loss_dtype(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def as_int64(integers: Tensor) -> Tensor:
    """Widen before comparing, or a uint8 156 would equal -100. A huge uint64 saturates."""
    wide = integers.long()
    return wide.masked_fill(wide < 0, 2**63 - 1) if integers.dtype == torch.uint64 else wide


def repeatable_sum(values: Tensor) -> Tensor:
    """The sum over the last dimension, with the same bits for any number of threads.

    PyTorch splits a long sum among its threads only when there is a single output, so ask for two.
    """
    return values.contiguous().expand(2, *values.shape).sum(-1)[0]
