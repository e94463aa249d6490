"""What a pass over the bags costs, as far as the emulator can count it."""

import pytest
import torch

import ordinal_ext as ox
from python_tests.cuda_emulator import device
from python_tests.cuda_emulator.bags import VARIANTS, gradient_of_x, skewed_winners
from python_tests.cuda_emulator.device import kernels

counts_accesses = pytest.mark.skipif(device.SANITIZED, reason="this build counts no accesses")
TABLE_KERNELS = {"sum_bags", "tabulate_and_pack"}


def pool(x, filters=4, top=None, **options):
    weight = torch.ones(filters, x.shape[-1], dtype=x.dtype, requires_grad=True)
    return ox.bag_topk_conv(x, weight, k=top or 1, **options)


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_three_launches_and_one_workspace_and_the_table_is_handed_on(variant, on_host):
    x, lengths = torch.ones(40, 2, requires_grad=True), torch.tensor([20] * 2 + [0] * 2046)
    with device.emulated(bags_on_host=on_host):
        values = pool(x, lengths=lengths, **variant)
        assert kernels() == ["tabulate_and_pack", "multiply_and_pool", "combine_splits"]
        assert device.counts().allocations == 1 + on_host  # a pinned buffer for the table
        values.sum().backward()
        assert "sum_winners" in kernels()
        assert not TABLE_KERNELS & set(kernels())
        assert device.counts().allocations <= 3  # the terms, their carries, and the filters' slices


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
@pytest.mark.parametrize(
    ("bags", "rows", "filters"), [(1, 256, 30_522), (2, 256, 4096), (4, 32, 1024), (8, 500, 128)]
)
def test_a_popular_row_is_shared_out_among_warps(bags, rows, filters):
    x, weight = torch.ones(bags, rows, 32), torch.ones(filters, 32)

    def busiest_warp(share):
        indices = skewed_winners(bags, rows, filters, share)
        with device.emulated():
            gradient_of_x(torch.ones(bags, filters), indices, x, weight)
        work = dict(zip(kernels(), device.launches(), strict=True))
        sums = [work[name].busiest_warp for name in work.keys() & {"sum_carries", "sum_rows"}]
        return max(launch.busiest_warp for launch in device.launches()), max(sums)

    # With the sort, and without: it costs the same on any data, and so could hide the rest.
    for skewed, even in zip(busiest_warp(0.5), busiest_warp(0), strict=True):
        assert 0 < skewed <= 2 * even


def test_the_workspace_of_the_gradient_of_x_does_not_grow_with_the_bags():
    def workspace_and_passes(bags):
        x, indices = torch.ones(bags, 1, 1), torch.zeros(bags, 4097, dtype=torch.int64)
        with device.emulated(multiprocessors=1):
            (gradient,) = gradient_of_x(torch.ones(bags, 4097), indices, x, torch.ones(4097, 1))
        assert (gradient == 4097).all()
        return device.counts().workspace_bytes, kernels().count("sum_rows")

    (few, one), (many, three) = workspace_and_passes(4), workspace_and_passes(9)
    assert (one, three) == (1, 3)
    assert many == few


def test_each_band_of_filters_has_a_wave_of_blocks():
    def blocks(l2_bytes):
        with device.emulated(multiprocessors=16, l2_bytes=l2_bytes):
            pool(torch.ones(1, 256, 1, dtype=torch.bfloat16), 32 * 128)
        return device.launches()[kernels().index("multiply_and_pool")].blocks

    assert blocks(50 << 20) == 32
    assert blocks(1) == 2 * 32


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
