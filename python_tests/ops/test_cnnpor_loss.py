import math

import pytest
import torch
import torch.nn.functional as F

import ordinal_ext as ox
from ordinal_ext import reference
from python_tests.ops.compare import FLOATS, INF, NAN, assert_all_equal, assert_equal


def loss_and_gradients(logits, scores, ranks, function=ox.cnnpor_loss, device="cpu", **options):
    leaves = [torch.as_tensor(x, device=device).detach().requires_grad_() for x in (logits, scores)]
    options = {k: v.to(device) if torch.is_tensor(v) else v for k, v in options.items()}
    loss = function(*leaves, torch.as_tensor(ranks, device=device), **options)
    return loss, *torch.autograd.grad(loss, leaves)


def test_it_is_cross_entropy_plus_the_hinge(device):
    torch.manual_seed(0)
    logits, scores, weight = (torch.rand(shape, device=device) for shape in ((20, 4), 20, 4))
    ranks = torch.randint(4, (20,), device=device)
    torch.testing.assert_close(
        ox.cnnpor_loss(logits, scores, ranks, C=3, class_weight=weight),
        F.cross_entropy(logits, ranks, weight) + 3 * ox.adjacent_rank_hinge(scores, ranks, 4),
    )


def test_paired_rows_enter_only_the_hinge_and_the_others_only_cross_entropy(device):
    logits, scores = [[0, 0], [NAN, 0], [INF, -INF]], [NAN, 0, 0.5]
    paired = torch.tensor([False, True, True])
    loss, *gradients = loss_and_gradients(logits, scores, [0, 0, 1], device=device, paired=paired)
    assert loss.item() == pytest.approx(math.log(2) + 0.5)
    assert_all_equal(gradients, ([[-0.5, 0.5], [0, 0], [0, 0]], [0, 1, -1]))


@pytest.mark.parametrize("ignore_index", [-100, 0, 255])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_ignored_rows_give_zero_whatever_they_hold(device, ignore_index, reduction):
    results = loss_and_gradients(
        [[NAN, 0], [INF, -INF]],
        [NAN, INF],
        [ignore_index] * 2,
        device=device,
        ignore_index=ignore_index,
        reduction=reduction,
    )
    assert_all_equal(results, (0, [[0, 0], [0, 0]], [0, 0]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"paired": torch.tensor([True, True])}, 1),
        ({"paired": torch.tensor([False, False])}, math.log(3)),
        ({"class_weight": torch.tensor([0.0, 0, 1])}, 1),
    ],
)
def test_a_term_with_no_rows_or_no_weight_is_zero(device, options, expected):
    loss, *gradients = loss_and_gradients(
        torch.zeros(2, 3), torch.zeros(2), [0, 1], device=device, **options
    )
    assert loss.item() == pytest.approx(expected)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_half_precision_does_not_overflow(device):
    logits = torch.tensor([[60_000, -60_000]] * 2, dtype=torch.float16)
    loss, *_ = loss_and_gradients(logits, logits[:, :1], [1, 1], device=device, reduction="sum")
    assert_equal(loss, torch.tensor(240_000.0))


@pytest.mark.parametrize("seed", range(60))
def test_against_the_reference(device, seed):
    torch.manual_seed(seed)
    rows, grades, dtype = seed // 2, 1 + seed % 5, FLOATS[seed % 4]
    ranks = torch.randint(grades, (rows,)).masked_fill(torch.rand(rows) < 0.2, -100)
    inputs = torch.randn(grades, rows, dtype=dtype).T, torch.randn(rows, dtype=dtype), ranks.char()
    flips = (torch.rand(6) < 0.5).tolist()
    options = {
        "C": seed % 3 * 0.75,
        "margin": 0.5,
        "pairs": "all" if flips[0] else "aligned",
        "reduction": "mean" if flips[1] else "sum",
        "bridge_gaps": flips[2],
        "class_weight": torch.rand(grades) if flips[3] else None,
        "paired": torch.rand(rows) < 0.5 if flips[4] else None,
        "sample_weight": torch.randn(rows).relu() if flips[5] else None,
    }
    torch.testing.assert_close(
        loss_and_gradients(*inputs, device=device, **options),
        loss_and_gradients(*inputs, reference.cnnpor_loss, **options),
        check_device=False,
    )


def test_first_and_second_derivatives(device):
    torch.manual_seed(0)
    outputs = torch.randn(9, 4, dtype=torch.float64, device=device, requires_grad=True)
    ranks = torch.arange(9, device=device) % 3

    def loss(outputs):
        return ox.cnnpor_loss(outputs[:, :3], outputs[:, 3].tanh(), ranks, C=2)

    assert torch.autograd.gradcheck(loss, outputs)
    assert torch.autograd.gradgradcheck(loss, outputs)


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_the_same_bits_for_any_number_of_threads(set_threads, dtype):
    torch.manual_seed(0)
    logits, ranks = torch.randn(100_003, 5, dtype=dtype), torch.randint(5, (100_003,))
    weight, results = torch.rand(5, dtype=dtype), []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(loss_and_gradients(logits, logits[:, 0], ranks, class_weight=weight))
        assert_all_equal(results[-1], results[0])


@pytest.mark.parametrize("paired", [None, [True, True], [False, False]])
@pytest.mark.parametrize(("rank", "dtype"), [(3, torch.long), (-1, torch.int8), (156, torch.uint8)])
def test_a_rank_out_of_range_is_named_in_either_term(paired, rank, dtype):
    ranks, paired = torch.tensor([0, rank], dtype=dtype), paired and torch.tensor(paired)
    with pytest.raises((ValueError, RuntimeError), match=rf"ranks.*{rank}.*0\.\.2"):
        ox.cnnpor_loss(torch.zeros(2, 3), torch.zeros(2), ranks, paired=paired)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": None}, "logits must be a tensor"),
        ({"logits": torch.zeros(2)}, r"logits must be \[N, K\].* but is \[2\]"),
        ({"logits": torch.zeros(2, 3).long()}, "logits must be float32.* but is torch.int64"),
        ({"scores": torch.zeros(2, 3)}, r"scores has the shape \[2, 3\], but logits has 2 rows"),
        ({"scores": torch.zeros(2, device="meta")}, "scores is on meta"),
        ({"ranks": torch.zeros(2)}, "ranks must have an integer dtype, but is torch.float32"),
        ({"ranks": torch.arange(3)}, r"ranks has the shape \[3\]"),
        ({"paired": torch.arange(2)}, "paired must be a boolean mask, but is torch.int64"),
        ({"paired": torch.tensor([True])}, r"paired has the shape \[1\]"),
        ({"class_weight": torch.ones(2)}, r"class_weight has the shape \[2\].* 3 columns"),
        ({"C": -1}, "C is -1"),
        ({"C": NAN}, "C is nan"),
        ({"reduction": "none"}, "reduction is 'none'"),
    ],
)
def test_bad_arguments(change, message):
    good = {"logits": torch.zeros(2, 3), "scores": torch.zeros(2), "ranks": torch.arange(2)}
    with pytest.raises((TypeError, ValueError), match=message):
        ox.cnnpor_loss(**good | change)
