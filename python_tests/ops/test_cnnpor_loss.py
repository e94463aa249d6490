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


def test_it_is_cross_entropy_plus_the_hinge(backend):
    torch.manual_seed(0)
    logits, scores, weight = (
        torch.rand(shape, device=backend.device) for shape in ((20, 4), 20, 4)
    )
    ranks = torch.randint(4, (20,), device=backend.device)
    torch.testing.assert_close(
        ox.cnnpor_loss(logits, scores, ranks, C=3, class_weight=weight),
        F.cross_entropy(logits, ranks, weight) + 3 * ox.adjacent_rank_hinge(scores, ranks, 4),
    )


def test_paired_rows_enter_only_the_hinge_and_the_others_only_cross_entropy(backend):
    logits, scores = [[0, 0], [NAN, 0], [INF, -INF]], [NAN, 0, 0.5]
    paired = torch.tensor([False, True, True])
    loss, *gradients = loss_and_gradients(
        logits, scores, [0, 0, 1], device=backend.device, paired=paired
    )
    assert loss.item() == pytest.approx(math.log(2) + 0.5)
    assert_all_equal(gradients, ([[-0.5, 0.5], [0, 0], [0, 0]], [0, 1, -1]))


@pytest.mark.parametrize("ignore_index", [-100, 0, 255])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_ignored_rows_give_zero_whatever_they_hold(backend, ignore_index, reduction):
    results = loss_and_gradients(
        [[NAN, 0], [INF, -INF]],
        [NAN, INF],
        [ignore_index] * 2,
        device=backend.device,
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
def test_a_term_with_no_rows_or_no_weight_is_zero(backend, options, expected):
    loss, *gradients = loss_and_gradients(
        torch.zeros(2, 3), torch.zeros(2), [0, 1], device=backend.device, **options
    )
    assert loss.item() == pytest.approx(expected)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_a_row_of_weight_zero_is_an_ignored_row(backend):
    logits, scores = torch.tensor([[1, 0], [NAN, INF], [0, 2]]), torch.tensor([0.0, 5, 1])
    weights = {"sample_weight": torch.tensor([1, 0, 1]), "margin": 2}
    actual = loss_and_gradients(logits, scores, [0, 0, 1], device=backend.device, **weights)
    expected = loss_and_gradients(logits, scores, [0, -100, 1], device=backend.device, margin=2)
    assert_all_equal(actual, expected)
    assert actual[0].item() == pytest.approx(
        F.cross_entropy(logits[::2], torch.arange(2)).item() + 1
    )


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.uint8])
def test_whole_weights_are_repeated_rows_to_the_cross_entropy(backend, dtype):
    torch.manual_seed(0)
    logits, ranks, counts = torch.randn(20, 4), torch.randint(4, (20,)), torch.randint(4, (20,))
    options = {"C": 0, "class_weight": torch.rand(4), "sample_weight": counts.to(dtype)[:, None]}
    loss, *_ = loss_and_gradients(logits, logits[:, 0], ranks, device=backend.device, **options)
    repeated = (x.repeat_interleave(counts, dim=0) for x in (logits, ranks))
    torch.testing.assert_close(loss.cpu(), F.cross_entropy(*repeated, options["class_weight"]))


@pytest.mark.parametrize("learnt", [False, True], ids=["fused", "composed"])
class TestSampleWeights:
    def loss(self, weights, ranks, learnt):
        options = {"class_weight": torch.ones(2, requires_grad=learnt), "sample_weight": weights}
        logits = torch.zeros(2, 2, requires_grad=True)
        return ox.cnnpor_loss(logits, torch.zeros(2), torch.tensor(ranks), **options)

    def test_they_get_no_gradient(self, learnt):
        weights = torch.ones(2, requires_grad=True)
        self.loss(weights, [0, 1], learnt).backward()
        assert weights.grad is None

    @pytest.mark.parametrize("weight", [-1, NAN, INF])
    def test_a_bad_one_raises_unless_its_row_is_ignored(self, learnt, weight):
        weights = torch.tensor([1, weight])
        with pytest.raises((ValueError, RuntimeError), match=r"sample_weight.*at least 0"):
            self.loss(weights, [0, 1], learnt)
        assert self.loss(weights, [0, -100], learnt).item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("grades", [3, 8])
@pytest.mark.parametrize("position", [0, 2], ids=["at the target", "elsewhere"])
@pytest.mark.parametrize("logit", [NAN, INF, -INF, 3e38, -3e38, -87.4, -1e4])
def test_an_extreme_logit_acts_as_in_pytorch(backend, logit, position, grades):
    logits, ranks = torch.zeros(17, grades), torch.zeros(17, dtype=torch.long)
    logits[5, position] = logit
    torch.testing.assert_close(
        loss_and_gradients(logits, torch.zeros(17), ranks, device=backend.device),
        loss_and_gradients(logits, torch.zeros(17), ranks, reference.cnnpor_loss),
        equal_nan=True,
        check_device=False,
    )


@pytest.mark.parametrize(("rows", "grades"), [(2000, 2), (300, 13), (2, 65536)])
def test_float32_is_within_a_few_roundings_of_float64(backend, rows, grades):
    torch.manual_seed(0)
    # On a grid, the differences of logits are exact, and what is left is our own error.
    logits = (torch.randn(rows, grades) * torch.linspace(1, 12, rows)[:, None] * 64).round() / 64
    inputs, options = (torch.zeros(rows), torch.zeros(rows).long()), {"reduction": "sum"}
    loss, slopes, _ = loss_and_gradients(logits, *inputs, device=backend.device, **options)
    exact = loss_and_gradients(logits.double(), *inputs, reference.cnnpor_loss, **options)
    torch.testing.assert_close(loss.double().cpu(), exact[0], rtol=2e-7, atol=0)
    torch.testing.assert_close(slopes[:, 1:].double().cpu(), exact[1][:, 1:], rtol=2e-6, atol=2e-38)


@pytest.mark.parametrize("logit_dtype", FLOATS[:3])
@pytest.mark.parametrize("score_dtype", FLOATS[:3])
def test_logits_and_scores_may_differ_in_dtype(logit_dtype, score_dtype):
    torch.manual_seed(0)
    inputs = torch.randn(9, 3).to(logit_dtype), torch.randn(9).to(score_dtype), torch.arange(9) % 3
    torch.testing.assert_close(
        loss_and_gradients(*inputs),
        loss_and_gradients(*inputs, reference.cnnpor_loss),
        rtol=1e-2 if torch.bfloat16 in (logit_dtype, score_dtype) else 1e-5,
        atol=1e-7,
    )


def test_half_precision_does_not_overflow(backend):
    logits = torch.tensor([[60_000, -60_000]] * 2, dtype=torch.float16)
    loss, *_ = loss_and_gradients(
        logits, logits[:, :1], [1, 1], device=backend.device, reduction="sum"
    )
    assert_equal(loss, torch.tensor(240_000.0))


@pytest.mark.parametrize("seed", range(60))
def test_against_the_reference(backend, seed):
    torch.manual_seed(seed)
    rows, grades, dtype = seed, 1 + seed % 11, FLOATS[seed % 4]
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
        loss_and_gradients(*inputs, device=backend.device, **options),
        loss_and_gradients(*inputs, reference.cnnpor_loss, **options),
        check_device=False,
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_derivatives_up_to_the_third(device, weighted):
    torch.manual_seed(0)
    outputs = torch.randn(7, 4, dtype=torch.float64, device=device, requires_grad=True)
    ranks = torch.tensor([0, 1, 2, -100, 1, 2, 0], device=device)
    weights = {
        "class_weight": torch.tensor([2, -0.5, 0], device=device),
        "sample_weight": torch.tensor([1, 2, 3, 4, 5, 6, 0], device=device),
    }

    def loss(outputs):
        options = weights if weighted else {}
        return ox.cnnpor_loss(outputs[:, :3], outputs[:, 3].tanh(), ranks, C=2, **options)

    def slopes(outputs):
        return torch.autograd.grad(loss(outputs), outputs, create_graph=True)[0]

    assert torch.autograd.gradcheck(loss, outputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(loss, outputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(slopes, outputs, fast_mode=True)


def test_class_weights_can_be_learnt(device):
    torch.manual_seed(0)
    logits, weight = (
        torch.rand(shape, device=device).double().requires_grad_() for shape in ((6, 3), 3)
    )
    ranks = torch.arange(6, device=device) % 3

    def loss(logits, weight):
        return ox.cnnpor_loss(logits, logits[:, 0], ranks, class_weight=weight, sample_weight=ranks)

    torch.testing.assert_close(loss(logits, weight), loss(logits, weight.detach()))
    assert torch.autograd.gradcheck(loss, (logits, weight))
    assert torch.autograd.gradgradcheck(loss, (logits, weight))


def test_the_inputs_may_change_before_the_backward_pass():
    leaf = torch.randn(6, 3, requires_grad=True)
    with torch.inference_mode():
        ranks = torch.arange(6) % 3
    expected = torch.autograd.grad(ox.cnnpor_loss(leaf, leaf[:, 0], ranks), leaf)
    logits = leaf.clone()
    loss = ox.cnnpor_loss(logits, logits[:, 0], ranks)
    logits.detach().zero_()
    assert_all_equal(torch.autograd.grad(loss, leaf), expected)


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
        ({"sample_weight": torch.ones(3)}, r"sample_weight has the shape \[3\]"),
        ({"sample_weight": [1, 1]}, "sample_weight must be a tensor"),
        ({"sample_weight": torch.ones(2).cfloat()}, "sample_weight must be real"),
        ({"logits": torch.zeros(2, 65537)}, r"logits must be .* 1\.\.65536, but is \[2, 65537\]"),
        ({"C": -1}, "C is -1"),
        ({"C": NAN}, "C is nan"),
        ({"reduction": "none"}, "reduction is 'none'"),
    ],
)
def test_bad_arguments(change, message):
    good = {"logits": torch.zeros(2, 3), "scores": torch.zeros(2), "ranks": torch.arange(2)}
    with pytest.raises((TypeError, ValueError), match=message):
        ox.cnnpor_loss(**good | change)
