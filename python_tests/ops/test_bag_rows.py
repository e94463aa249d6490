"""The two ops that list each bag's rows."""

import pytest
import torch

from python_tests.ops.compare import assert_all_equal, assert_equal

OPS = torch.ops.ordinal_ext
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32]


@pytest.mark.parametrize(
    "shape", [(0, 3), (3, 0), (1, 1), (40, 7), (2, 1024), (3, 2500), (2, 3, 5)], ids=str
)
def test_a_mask_lists_the_kept_rows_first(backend, shape):
    torch.manual_seed(0)
    mask = torch.rand(shape) < torch.rand(*shape[:-1], 1)
    rows = torch.arange(shape[-1])
    expected = torch.where(mask, rows, 2 * shape[-1] - rows).argsort(), mask.sum(-1)
    assert_all_equal(OPS.mask_rows(backend.tensor(mask)), expected)


@pytest.mark.parametrize(
    ("shape", "bags"),
    [((0,), 0), ((0,), 3), ((1,), 1), ((9,), 5000), ((5000,), 7), ((3, 40), 4), ((0, 2), 2)],
    ids=str,
)
def test_a_batch_is_sorted_stably(backend, shape, bags):
    batch = torch.randint(max(bags, 1), shape, generator=torch.Generator().manual_seed(0))
    offsets = (batch[..., None, :] < torch.arange(bags + 1)[:, None]).sum(-1)
    expected = batch.argsort(stable=True), offsets
    assert_all_equal(OPS.batch_rows(backend.tensor(batch), bags), expected)


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.int64, torch.uint64], ids=str)
def test_every_integer_dtype_and_any_stride(backend, dtype):
    every_other = backend.tensor([2, 9, 0, 9, 1, 9], dtype)[::2]
    assert_all_equal(OPS.mask_rows(every_other), ([0, 2, 1], 2))
    assert_all_equal(OPS.batch_rows(every_other, 3), ([1, 2, 0], [0, 1, 2, 3]))


def test_any_bit_keeps_a_row(backend):
    assert_equal(OPS.mask_rows(backend.tensor([-1, 256, 0, 2**32, -(2**63)]))[1], 4)


@pytest.mark.parametrize(
    ("batch", "bags", "message"),
    [
        ([0, -1], 1, r"batch\[1\] is -1"),
        ([0, 4], 4, r"batch\[1\] is 4, .* num_bags, which is 4"),
        ([2**32, 0], 4, rf"batch\[0\] is {2**32}"),
        ([0], 0, r"batch\[0\] is 0"),
        ([[0, 2], [0, 1]], 2, r"batch\[1\] is 2"),  # must not pass for the next sample's bag 0
    ],
)
def test_a_bag_number_out_of_range_is_named(backend, batch, bags, message):
    if backend.name == "cuda":
        pytest.skip("an assertion ends all use of the GPU; test_cuda.py has this")
    with pytest.raises((ValueError, RuntimeError), match=message):
        OPS.batch_rows(backend.tensor(batch), bags)
