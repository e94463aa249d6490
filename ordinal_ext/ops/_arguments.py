"""Checks of what only Python sees. Shapes, dtypes and values are checked once, in the binding."""

from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

TF32_CHOICES = (None, False, True)
_INTEGERS = (int, torch.SymInt, Integral)
_REALS = (float, int, torch.SymFloat, Real)


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, but is a {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested:
        kind = "nested" if value.is_nested else value.layout
        raise TypeError(f"{name} must be a dense tensor, but is {kind}")


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be one of {list(choices)}")


def check_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, _INTEGERS):
        raise TypeError(f"{name} must be an integer, but is {value!r}")
    number = int(value)
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{name} is {value}, which does not fit in 64 bits")
    return number


def check_at_least(name: str, value: Any, lowest: int) -> int:
    number = check_integer(name, value)
    if number < lowest:
        raise ValueError(f"{name} is {value}, but must be at least {lowest}")
    return number


def check_real(name: str, value: Any) -> float:
    if not isinstance(value, _REALS):
        raise TypeError(f"{name} must be a number, but is {value!r}")
    return float(value)


def resolve_tf32(allow_tf32: bool | None) -> bool:
    """Whether a GPU may multiply float32 in TF32. `None` follows torch's setting for its own."""
    if allow_tf32 is not None:
        check_choice("allow_tf32", allow_tf32, TF32_CHOICES)
        return bool(allow_tf32)
    if torch.compiler.is_compiling():
        from ordinal_ext.ops import _internals

        return _internals.matmul_precision() == "tf32"
    # This reflects every way to set it. The older getters raise once a program has used this one.
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
