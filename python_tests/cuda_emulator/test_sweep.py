"""The sweep's variants run on the emulator, through the interface that it times them by."""

import ctypes

import pytest
import torch

from python_tests.cuda_emulator import device
from python_tests.cuda_emulator.bags import integers
from tools.sweep.__main__ import summary
from tools.sweep.problem import Problem
from tools.sweep.variants import VARIANTS

WRITTEN = {"values": ["values", "indices", "table"]}


def case(number, variant):
    quick = variant.traits in ("FewFilters<T>", "RowGradient<T>") and variant.kernel.top == 1
    name = f"{variant.kernel.name}, {variant.traits}"
    return pytest.param(number, variant, id=name, marks=[] if quick else pytest.mark.slow)


@pytest.mark.skipif(device.SANITIZED, reason="the kernels that ship are enough")
@pytest.mark.parametrize(
    ("number", "variant"),
    [case(*pair) for pair in enumerate(VARIANTS) if pair[1].precision == "bfloat16"],
)
def test_a_variant_gives_the_installed_ops_bits(number, variant):
    device.BUILD.mkdir(parents=True, exist_ok=True)
    (device.BUILD / f"variant-{number}.cu").write_text(variant.source())
    library = ctypes.CDLL(device.make(f"variant-{number}.so"))
    library.emulator_stream.restype = ctypes.c_void_p
    lengths = torch.tensor([3, 0, 300, 40, 1])
    problem = Problem(variant, integers(int(lengths.sum()), 37), integers(70, 37, 2), lengths)

    def declared(tensor, writable=True):
        address, size = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
        library.emulator_declare(address, size, writable)  # which spoils what is writable
        return tensor

    device.begin_op(device.Gpu(), library)
    for name, array in problem.arrays.items():
        declared(array, name in WRITTEN.get(variant.kernel.result, [variant.kernel.result]))
    assert problem.relative_error() != 0
    stream = library.emulator_stream()
    problem.run(library, stream, lambda size: declared(torch.empty(size, dtype=torch.uint8)))
    assert problem.relative_error() == 0


def test_the_summary_names_the_best_and_what_failed():
    times = {"Many<T>": 9.0, "Few<T>": 12.0, "Traits<1>": 7.5, "Traits<2>": "wrong"}
    assert summary(times) == "Traits<1>, 7.5 µs (shipped: 9.0); Traits<2>: wrong"
