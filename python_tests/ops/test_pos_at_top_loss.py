import io

import pytest
import torch

import ordinal_ext as ox
from ordinal_ext import reference
from python_tests.ops.compare import FLOATS, INF, NAN, assert_all_equal, assert_equal


def loss_and_gradient(scores, labels, function=ox.pos_at_top_loss, device="cpu", **options):
    scores = torch.as_tensor(scores, device=device).detach().requires_grad_()
    loss = function(scores, torch.as_tensor(labels, device=device), **options)
    return loss, torch.autograd.grad(loss, scores)[0]


@pytest.mark.parametrize(
    ("scores", "labels", "options", "loss", "gradient"),
    [
        pytest.param([0.2, 0.8], [1, 1], {}, 0, [0, 0], id="only positives"),
        pytest.param([0.2, 0.8], [0, 0], {}, 0, [0, 0], id="only negatives"),
        pytest.param([NAN, INF], [1, 1], {}, 0, [0, 0], id="one class that is not finite"),
        pytest.param([NAN, INF], [0, 0], {"top_k": 2}, 0, [0, 0], id="the same, of negatives"),
        pytest.param([], [], {}, 0, [], id="no rows"),
        pytest.param([1.0, 0], [1, 0], {}, 0, [0, 0], id="the corner"),
        pytest.param([0.0, 0, 0, 0], [0, 1, 0, 1], {}, 1, [1, -0.5, 0, -0.5], id="a tie"),
        pytest.param([0.0] * 4, [1, 0, 0, 0], {"top_k": 2}, 1, [-1, 0.5, 0.5, 0], id="a tie of k"),
        pytest.param([0.0, 1, 3], [1, 0, -1], {"top_k": 10**12}, 3, [-1, 0.5, 0.5], id="few"),
        pytest.param([0, NAN, 0.5], [0, -100, 1], {}, 0.5, [1, 0, -1], id="an ignored NaN"),
        pytest.param([0.0, 9, 0], [0, 7, 2], {"ignore_index": 7}, 1, [1, 0, -1], id="ignore 7"),
        pytest.param([INF, 0, -INF, 0], [1, 1, 0, 0], {}, 0.5, [0, -0.5, 0, 0.5], id="settled"),
        pytest.param([0, -INF], [1, 0], {}, 0, [0, 0], id="a threshold of minus infinity"),
        pytest.param([[0.0], [0]], [1, 0], {}, 1, [[-1], [1]], id="a column"),
        pytest.param([[0.0, 0], [2, 0]], [[1, 1], [0, 1]], {}, 3, [[-1, 0], [1, 0]], id="tasks"),
    ],
)
def test_small_cases(backend, scores, labels, options, loss, gradient):
    assert_all_equal(
        loss_and_gradient(scores, labels, device=backend.device, **options), (loss, gradient)
    )


@pytest.mark.parametrize("top_k", [1, 2])
@pytest.mark.parametrize("position", range(4))
def test_a_nan_reaches_the_loss(backend, position, top_k):
    scores = torch.tensor([9.0, 0, 1, 2]).index_fill(0, torch.tensor(position), NAN)
    assert loss_and_gradient(scores, [1, 0, 0, 0], device=backend.device, top_k=top_k)[0].isnan()


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.uint64, torch.int8, torch.half, torch.float8_e5m2]
)
def test_labels_of_any_dtype(backend, dtype):
    labels = torch.tensor([100 if dtype == torch.int8 else 156, 0]).to(dtype)  # 156 is not -100
    assert_equal(loss_and_gradient([0.0, 0], labels, device=backend.device)[0], 1)


def test_half_precision_keeps_the_margin_and_does_not_overflow(backend):
    scores = torch.full((70_001,), 512, dtype=torch.bfloat16)
    loss, _ = loss_and_gradient(
        scores, torch.arange(70_001), device=backend.device, reduction="sum"
    )
    assert_equal(loss, torch.tensor(70_000.0))


@pytest.mark.parametrize("seed", range(60))
def test_against_the_reference(backend, seed):
    torch.manual_seed(seed)
    shape = (seed // 2, *[(), (1,), (4,)][seed % 3])
    scores = torch.randn(shape[::-1]).t().mul(2).round(decimals=seed % 2).to(FLOATS[seed % 4])
    labels = torch.tensor([-100, -1, 0, 0, 1, 3])[torch.randint(6, shape)]
    options = {"margin": seed % 5 / 2, "top_k": 1 + seed % 7 // 2}
    for reduction in ("mean", "sum"):
        torch.testing.assert_close(
            loss_and_gradient(
                scores, labels, device=backend.device, reduction=reduction, **options
            ),
            loss_and_gradient(
                scores, labels, reference.pos_at_top_loss, reduction=reduction, **options
            ),
            check_device=False,
        )


@pytest.mark.parametrize("top_k", [1, 3])
def test_first_and_second_derivatives(device, top_k):
    torch.manual_seed(0)
    scores = torch.randn(9, 2, dtype=torch.float64, device=device, requires_grad=True)
    labels = torch.arange(18, device=device).view(9, 2) % 3 - 1

    def loss(scores):
        return ox.pos_at_top_loss(scores.tanh(), labels, top_k=top_k)

    assert torch.autograd.gradcheck(loss, scores, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(loss, scores, check_fwd_over_rev=True)
    expected = torch.autograd.functional.hessian(loss, scores)
    torch.testing.assert_close(torch.func.hessian(loss)(scores), expected)
    torch.testing.assert_close(torch.func.jacfwd(torch.func.jacfwd(loss))(scores), expected)


@pytest.mark.parametrize("score", [0.25, NAN, INF, -INF])
@pytest.mark.parametrize("position", range(4))
def test_a_transform_gives_the_same_results_for_any_score(position, score):
    scores, labels = torch.tensor([0.0, 1, 2, 3]), torch.tensor([1, 0, 0, -100])
    scores[position] = score
    gradient, loss = torch.func.grad_and_value(ox.pos_at_top_loss)(scores, labels)
    assert_all_equal((loss, gradient), loss_and_gradient(scores, labels))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("how", ["trace", "export"])
def test_a_stored_program_takes_other_rows_and_both_modes(how):
    torch.manual_seed(0)
    module, file = ox.nn.PosAtTopLoss(top_k=2), io.BytesIO()
    example = torch.randn(5, 2), torch.randint(2, (5, 2))
    if how == "trace":
        torch.jit.save(torch.jit.trace(module, example), file)
        program = torch.jit.load(io.BytesIO(file.getvalue()))
    else:
        shapes = [{0: torch.export.Dim.DYNAMIC}] * 2
        program = torch.export.export(module, example, dynamic_shapes=shapes).module()
    scores, labels = torch.randn(30, 2), torch.randint(2, (30, 2))
    loss, gradient = loss_and_gradient(scores, labels, module)
    assert_all_equal(loss_and_gradient(scores, labels, program), (loss, gradient))
    _, slope = torch.func.jvp(lambda scores: program(scores, labels), (scores,), (scores,))
    torch.testing.assert_close(slope, (gradient * scores).sum())


@pytest.mark.parametrize("order", ["rising", "falling", "equal", "random"])
@pytest.mark.parametrize(("rows", "tasks", "top_k"), [(900, 1, 1), (300, 3, 7), (40, 130, 3)])
def test_many_rows_in_any_order(backend, rows, tasks, top_k, order):
    torch.manual_seed(0)
    scores, labels = torch.randn(rows, tasks), torch.rand(rows, tasks) < 0.3
    if order != "random":
        scores = scores.sort(dim=0, descending=order == "falling").values * (order != "equal")
    torch.testing.assert_close(
        loss_and_gradient(scores, labels, device=backend.device, top_k=top_k),
        loss_and_gradient(scores, labels, reference.pos_at_top_loss, top_k=top_k),
        check_device=False,
    )


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (300, 0)])
def test_no_scores(backend, shape):
    scores = torch.zeros(shape)
    assert_all_equal(
        loss_and_gradient(scores, scores, device=backend.device, top_k=200), (0, scores)
    )


@pytest.mark.parametrize("shape", [(200_003,), (70_001, 3)])
@pytest.mark.parametrize("top_k", [1, 50_000])
def test_the_same_bits_for_any_number_of_threads(set_threads, shape, top_k):
    torch.manual_seed(0)
    scores, labels = torch.randn(shape, dtype=torch.float64), torch.randint(2, shape)
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(loss_and_gradient(scores, labels, top_k=top_k))
        assert_all_equal(results[-1], results[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [0.0, 1]}, "scores must be a tensor"),
        ({"scores": torch.tensor([0, 1])}, "scores must be float32.* but is torch.int64"),
        ({"scores": torch.zeros(2, 1, 1)}, r"scores must be \[N\] or \[N, T\], but is \[2, 1, 1\]"),
        ({"scores": torch.zeros(2, 2)}, r"labels has the shape \[2\], but scores has \[2, 2\]"),
        ({"labels": torch.zeros(1)}, r"labels has the shape \[1\]"),
        ({"labels": torch.zeros(2, device="meta")}, "labels is on meta"),
        ({"labels": torch.zeros(2, dtype=torch.cfloat)}, "labels must be real"),
        ({"margin": NAN}, "margin is nan"),
        ({"top_k": 0}, "top_k is 0"),
        ({"top_k": 1.5}, "top_k must be an integer, but is 1.5"),
        ({"reduction": "none"}, "reduction is 'none'"),
        ({"ignore_index": None}, "ignore_index must be an integer"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ox.pos_at_top_loss(**{"scores": torch.zeros(2), "labels": torch.arange(2)} | change)
