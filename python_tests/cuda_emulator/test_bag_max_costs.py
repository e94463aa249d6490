"""What a pass over the bags costs, as far as the emulator can count it."""

import pytest
import torch

import ordinal_ext as ox
from python_tests.cuda_emulator import device
from python_tests.cuda_emulator.bags import VARIANTS

counts_accesses = pytest.mark.skipif(device.SANITIZED, reason="this build counts no accesses")
TABLE_KERNELS = {"sum_bags", "tabulate_and_pack"}


def kernels():
    return [device.kernel_name(launch).partition("<")[0] for launch in device.launches()]


def pool(x, filters=4, top=None, **options):
    weight = torch.ones(filters, x.shape[-1], dtype=x.dtype, requires_grad=True)
    return ox.bag_topk_conv(x, weight, k=top or 1, **options)


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_three_launches_and_one_workspace_and_the_table_is_handed_on(variant, on_host):
    x, lengths = torch.ones(40, 2, requires_grad=True), torch.tensor([20] * 2 + [0] * 2046)
    with device.emulated(bags_on_host=on_host):
        values = pool(x, lengths=lengths, **variant)
        assert kernels() == ["tabulate_and_pack", "multiply_and_pool", "finish_bags"]
        assert device.counts().allocations == 1 + on_host  # a pinned buffer for the table
        values.sum().backward()
        assert "sum_winners" in kernels()
        assert not TABLE_KERNELS & set(kernels())
        assert device.counts().allocations <= 1


@counts_accesses
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_maximum_stays_in_registers(dtype):
    # The product's own accesses grow with the depth. What is left at no depth is all the rest.
    bags, rows, filters, step = 8, 196, 128, 64 // dtype.itemsize

    def accesses(steps):
        with device.emulated(multiprocessors=1):
            pool(torch.ones(bags, rows, steps * step, dtype=dtype), filters)
        return device.counts().shared_accesses

    beside_the_product = (2 * accesses(1) - accesses(2)) / (bags * rows * filters)
    assert 0 < beside_the_product <= 0.5


@counts_accesses
def test_narrow_rows_are_loaded_in_whole_vectors():
    def accesses(rows):
        with device.emulated():
            pool(torch.ones(1, rows, 13, dtype=torch.bfloat16))
        return device.counts().input_accesses

    assert (accesses(1024) - accesses(512)) / 512 <= 4  # two chunks, and each straddles two


@counts_accesses
def test_the_gradient_of_x_reads_each_winner_once_for_a_tile_of_rows():
    rows, filters = 512, 256
    x = torch.randn(1, rows, 1, requires_grad=True)
    with device.emulated():
        ox.bag_max_conv(x, torch.randn(filters, 1)).sum().backward()
    assert device.counts().input_accesses < rows * filters / 2


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
@pytest.mark.parametrize(
    ("gpu", "allowed", "expected"), [("sm_90", False, 1), ("sm_90", True, 0), ("sm_75", True, 1)]
)
def test_tf32_is_used_only_where_it_is_allowed(gpu, allowed, expected, variant):
    last_bit = 2.0**-23
    with device.emulated(device.GPUS[gpu]):
        values = pool(torch.full((1, 3, 1), 1 + last_bit), allow_tf32=allowed, **variant)
    assert (values == 1 + expected * last_bit).all()
    assert (device.counts().tf32_products == 0) == bool(expected)


@pytest.mark.parametrize("lengths", [[132 * 128], [8] * 132 * 16], ids=["huge", "tiny"])
def test_one_huge_bag_and_many_tiny_ones_both_fill_the_device(lengths):
    with device.emulated(device.GPUS["sm_90"]):
        pool(torch.ones(sum(lengths), 1), 1, lengths=torch.tensor(lengths))
    product = device.launches()[kernels().index("multiply_and_pool")]
    assert product.blocks >= device.GPUS["sm_90"].multiprocessors
