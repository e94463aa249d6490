"""The traits to try. csrc/bag_pool/cuda/traits.cuh says what the numbers mean."""

from dataclasses import dataclass

import torch

_TYPES = {
    "bfloat16": (torch.bfloat16, "__nv_bfloat16", "BFloat16"),
    "tf32": (torch.float32, "float", "Float32"),
    "float32": (torch.float32, "float", "Float32"),
}


@dataclass(frozen=True)
class Kernel:
    name: str
    runner: str  # in C++, of the element type `T`, `Traits` and `kTensorCores`
    result: str  # the field of `Call` that it writes
    precisions: tuple[str, ...]
    traits: tuple[str, ...]  # the named ones ship
    top: int = 1


KERNELS = [
    Kernel(
        "max",
        "forward<T, Traits, kTensorCores, Max>",
        "values",
        ("bfloat16", "tf32", "float32"),
        (
            "ManyFilters<T>",
            "LargeWarpTiles<T>",
            "FewFilters<T>",
            "PoolTraits<4, 2, 2, 8, 4, 1>",
            "PoolTraits<2, 2, 2, 8, 3, 2>",
            "PoolTraits<4, 1, 1, 8, 4, 4>",
            "PoolTraits<4, 2, 1, 4, 4, 3>",
            "PoolTraits<2, 4, 1, 8, 3, 2>",
            "PoolTraits<1, 4, 1, 8, 3, 3>",
        ),
    ),
    Kernel(
        "top 16",
        "forward<T, Traits, kTensorCores, TopK>",
        "values",
        ("bfloat16",),
        ("ManyFilters<T>", "FewFilters<T>", "PoolTraits<4, 1, 1, 8, 4, 4>"),
        top=16,
    ),
    Kernel(
        "weight gradient",
        "backward<run_filter_gradients<T, Traits>>",
        "grad_weight",
        ("bfloat16", "float32"),
        (
            "FilterGradient<T>",
            "FilterGradientTraits<1, 16>",
            "FilterGradientTraits<2, 8>",
            "FilterGradientTraits<8, 2>",
        ),
    ),
    Kernel(
        "input gradient",
        "backward<run_row_gradients<T, Traits>>",
        "grad_x",
        ("bfloat16", "float32"),
        (
            "RowGradient<T>",
            "RowGradientTraits<1, 16, 3>",
            "RowGradientTraits<4, 8, 2>",
            "RowGradientTraits<8, 2, 3>",
        ),
    ),
]


@dataclass(frozen=True)
class Variant:
    kernel: Kernel
    precision: str
    traits: str

    @property
    def dtype(self) -> torch.dtype:
        return _TYPES[self.precision][0]

    def source(self) -> str:
        _, element, code = _TYPES[self.precision]
        return f"""#include "tools/sweep/entry.cuh"
using namespace ordinal_ext;
using namespace ordinal_ext::cuda;
using T = {element};
using Traits = {self.traits};
[[maybe_unused]] constexpr bool kTensorCores = {int(self.precision != "float32")};
extern "C" __attribute__((visibility("default"))) const char* run(const Call* call) {{
  return attempt(*call, DType::{code}, {self.kernel.runner});
}}
"""


VARIANTS = [
    Variant(kernel, precision, traits)
    for kernel in KERNELS
    for precision in kernel.precisions
    for traits in kernel.traits
]
