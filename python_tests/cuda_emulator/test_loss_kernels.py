"""The fused losses on both sides of each size at which they change method, against the CPU's."""

import pytest
import torch

import ordinal_ext as ox
from python_tests.cuda_emulator import device
from python_tests.cuda_emulator.device import GPUS, emulated

OPS = torch.ops.ordinal_ext


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("rows", "grades", "dtype"),
    [
        (4096, 3, torch.float32),
        (4097, 5, torch.bfloat16),
        (2048, 2, torch.float64),
        (2049, 9, torch.float64),
        (131, 1000, torch.float16),
        (133, 1000, torch.float32),
    ],
)
def test_cnnpor(run_on_gpu, rows, grades, dtype, masked):
    logits, scores = (3 * torch.randn(shape, dtype=dtype) for shape in ((rows, grades), rows))
    ranks = torch.randint(grades, (rows,)).masked_fill(torch.rand(rows) < 0.1, -100)
    logits[ranks == -100] = torch.nan
    masks = torch.rand(grades).half(), torch.randn(rows).double().relu(), torch.rand(rows) < 0.5
    options = 0.7, 0.5, False, True, True, -100
    args = logits, scores, ranks, *(masks if masked else [None] * 3), *options
    actual, expected = run_on_gpu(OPS.cnnpor_loss, *args, gpu=GPUS["sm_75"]), OPS.cnnpor_loss(*args)
    for one, other in zip(actual, expected, strict=True):
        eps = torch.finfo(other.dtype).eps
        torch.testing.assert_close(one, other, rtol=32 * eps, atol=8 * eps * other.abs().max())


@pytest.mark.parametrize(
    ("rows", "tasks", "top_k", "dtype", "gpu"),
    [
        (32768, 1, 3, torch.float32, "sm_86"),
        (32769, 1, 3, torch.float32, "sm_86"),
        (32769, 1, 1, torch.float64, "sm_90"),
        (4000, 10, 5, torch.bfloat16, "sm_75"),
        (300, 7, 4, torch.float64, "sm_86"),
        (9, 1500, 2, torch.float16, "sm_86"),
        (31, 1100, 2, torch.float32, "sm_75"),
        (130, 1, 128, torch.float32, "sm_86"),
        (700, 1, 129, torch.float64, "sm_86"),
        (700, 4, 129, torch.float32, "sm_86"),
        (700, 3, 10**6, torch.float64, "sm_86"),
    ],
)
def test_pos_at_top(run_on_gpu, rows, tasks, top_k, dtype, gpu):
    scores = torch.randn(rows, tasks).mul(4).round().div(4).to(dtype)  # ties, and both zeros
    labels = torch.tensor([-100, 0, 0, 1])[torch.randint(4, scores.shape)]
    labels[:, 2:3] = 1
    scores[labels == -100] = torch.nan
    args = scores, labels, 0.5, top_k, True, -100
    loss, gradient = run_on_gpu(OPS.pos_at_top_loss, *args, gpu=GPUS[gpu])
    expected_loss, expected_gradient = OPS.pos_at_top_loss(*args)
    torch.testing.assert_close(loss, expected_loss, rtol=8 * torch.finfo(loss.dtype).eps, atol=0)
    torch.testing.assert_close(gradient, expected_gradient, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_sort_puts_nan_first_and_other_rows_last(run_on_gpu, dtype):
    scores = torch.tensor([-torch.inf, -torch.nan, torch.inf, 0, torch.nan], dtype=dtype).repeat(99)
    for negatives in (scores.isnan() | (scores > 0), scores < 0):
        args = scores, ~negatives, 1.0, 150, False, -100
        actual = run_on_gpu(OPS.pos_at_top_loss, *args)
        torch.testing.assert_close(actual, OPS.pos_at_top_loss(*args), equal_nan=True)


def test_a_training_batch_is_one_launch():
    logits, ranks, rows = torch.randn(1024, 10), torch.arange(1024) % 10, torch.rand(1024)
    masks = {"class_weight": torch.rand(10), "sample_weight": rows, "paired": rows < 0.5}
    with emulated():
        ox.cnnpor_loss(logits, rows, ranks, **masks)
        assert len(device.launches()) == 1
        ox.pos_at_top_loss(logits, logits > 0, top_k=5)
        assert len(device.launches()) == 1


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize(
    ("rank", "weight", "message"),
    [(3, 1, "ranks holds 3 at position 1"), (0, -1, "sample_weight is bad at position 1")],
)
def test_a_bad_value_trips_an_assertion(size, rank, weight, message):
    ranks, weights = torch.zeros(size, dtype=torch.int64), torch.ones(size)
    ranks[1], weights[1] = rank, weight
    with emulated(), pytest.raises(RuntimeError, match="device-side assert") as caught:
        ox.cnnpor_loss(torch.zeros(size, 3), torch.zeros(size), ranks, sample_weight=weights)
    assert message in str(caught.value)
