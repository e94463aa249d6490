"""Loads the native libraries, and applies the environment's settings to them."""

import ctypes
import importlib.util
import os
from typing import Any

import torch  # first, because our libraries link against its own

try:
    from ordinal_ext import _C
except ImportError as error:
    raise ImportError(
        f"ordinal_ext's compiled library did not load ({error}). In a checkout, run `make build`, "
        "or `pip install .` and then import it from another folder."
    ) from error

__all__ = [
    "_C",
    "__version__",
    "available_isas",
    "build_info",
    "missing_cuda",
    "use_isa",
    "use_screening",
]

__version__ = "0.3.0"

_ISAS = ("baseline", "avx2", "avx512")  # in the order of the C++ enum
_SCREEN_PRODUCTS = ("off", "best", "without-amx", "int16", "portable-int8")  # likewise


def available_isas() -> tuple[str, ...]:
    """The CPU instruction sets that this machine can run, lowest first."""
    return _ISAS[: _C.best_isa() + 1]


def use_isa(cap: str) -> None:
    """Make the CPU kernels use `cap`, or the best there is if that is lower."""
    if cap not in _ISAS:
        raise ValueError(f"ORDINAL_EXT_ISA is {cap!r}, but must be one of {', '.join(_ISAS)}")
    _C.cap_isa(_ISAS.index(cap))


def use_screening(product: str) -> None:
    """Choose the integer product that screens."""
    _C.set_screening(_SCREEN_PRODUCTS.index(product))


def _screening_from(setting: str) -> str:
    if setting not in ("0", "1"):
        raise ValueError(f"ORDINAL_EXT_SCREEN is {setting!r}, but must be 0 or 1")
    return "best" if setting == "1" else "off"


def build_info() -> dict[str, Any]:
    """The version, the CPU instruction set in use, and whether and for what CUDA was built."""
    return {
        "version": __version__,
        "isa": _ISAS[_C.active_isa()],
        "cuda": bool(_CUDA_ARCHS),
        "cuda_archs": list(_CUDA_ARCHS),
    }


def _load_cuda() -> tuple[list[str], str | None]:
    """The architectures of the CUDA kernels, or else why there are none."""
    spec = importlib.util.find_spec("ordinal_ext._cuda")
    if spec is None:
        return [], "ordinal_ext was built without its CUDA kernels"
    if not torch.version.cuda:
        return [], f"ordinal_ext's CUDA kernels cannot load under torch {torch.__version__}"
    try:
        library = ctypes.CDLL(spec.origin)
    except OSError as error:
        return [], f"ordinal_ext's CUDA kernels did not load ({error})"
    library.ordinal_ext_cuda_archs.restype = ctypes.c_char_p
    return [f"sm_{int(arch) // 10}" for arch in library.ordinal_ext_cuda_archs().split(b",")], None


def missing_cuda() -> str | None:
    """Why the ops cannot take CUDA tensors, and what to do about it; or None if they can."""
    return _CUDA_LACK and (
        f"{_CUDA_LACK}. With nvcc on PATH and a CUDA build of torch, rebuild from its source: "
        "ORDINAL_EXT_CUDA=on pip install --no-build-isolation --no-cache-dir --force-reinstall "
        "--no-deps ."
    )


_CUDA_ARCHS, _CUDA_LACK = _load_cuda()
use_isa(os.environ.get("ORDINAL_EXT_ISA") or _ISAS[-1])
use_screening(_screening_from(os.environ.get("ORDINAL_EXT_SCREEN") or "1"))
