"""`bag_topk_conv`. Unless a test says otherwise: one bag, one feature, and a weight of 1."""

import pytest
import torch

import ordinal_ext as ox
from ordinal_ext import reference
from python_tests.ops.bags import pad_bags, problem, run
from python_tests.ops.compare import FLOATS, INF, NAN, assert_all_equal, assert_equal

KS = [1, 2, 3, 7, 16, 17, 33, 64]


def pool(backend, rows, k, bias=0, upstream=1, **options):
    """The values, the indices, and the gradients of the rows and the bias."""
    x, bias = backend.leaf(rows), backend.leaf([bias])
    values, indices = ox.bag_topk_conv(
        x[None, :, None], backend.tensor([[1.0]]), bias, k=k, return_indices=True, **options
    )
    upstream = backend.tensor(upstream, torch.float32).expand_as(values)
    return values[0, 0], indices[0, 0], *torch.autograd.grad(values, (x, bias), upstream)


def test_a_tie_is_not_taken_twice(backend):
    assert_all_equal(pool(backend, [2, 7, 7, 1], 3), ([7, 7, 2], [1, 2, 0], [1, 1, 1, 0], [3]))
    assert_equal(pool(backend, [3] * 2000, 64)[1], list(range(64)))
    assert_equal(pool(backend, [-0.0, 0.0, -0.0], 3)[1], [0, 1, 2])


def test_a_short_bag_is_filled_up(backend):
    assert_all_equal(pool(backend, [-4, -2], 3, bias=1), ([-1, -3, 0], [1, 0, -1], [1, 1], [2]))
    assert_all_equal(pool(backend, [], 2, bias=1), ([0, 0], [-1, -1], [], [0]))
    assert_equal(pool(backend, [0], 2, activation="sigmoid")[0], [0.5, 0])


def test_the_filling_takes_no_gradient(backend):
    assert_all_equal(pool(backend, [5], 2, upstream=[2, NAN])[2:], ([2], [2]))


def test_nan_is_highest_and_minus_infinity_is_no_filling(backend):
    found = pool(backend, [-INF, INF, NAN, 1, NAN, -INF], 7)
    assert_all_equal(found[:2], ([NAN, NAN, INF, 1, -INF, -INF, 0], [2, 4, 1, 3, 0, 5, -1]))


def test_winners_are_chosen_before_the_bias_and_activation(backend):
    assert_all_equal(pool(backend, [-3, -1, -2], 2, activation="relu")[:2], ([0, 0], [1, 2]))
    assert_equal(pool(backend, [1, 3, 2], 2, bias=2.0**30)[1], [1, 2])


@pytest.mark.parametrize("step", [1, -1], ids=["rising", "falling"])
def test_rows_that_are_already_in_order(backend, step):
    assert_equal(pool(backend, list(range(700))[::step], 40)[0], list(range(699, 659, -1)))


@pytest.mark.parametrize("seed", range(24))
def test_equals_the_reference_where_sums_are_exact(backend, seed):
    x, weight, bias, lengths = problem(700 + seed, exact=True, dtype=FLOATS[seed % 4])
    inputs = backend, pad_bags(x, lengths) if seed % 3 == 0 else x, weight, bias, lengths
    options = {"k": KS[seed // 3], "padding": seed % 5 // 3}
    options["activation"] = "relu" if seed % 5 == 0 else None
    assert_all_equal(run(*inputs, **options), run(*inputs, module=reference, **options))


@pytest.mark.parametrize("seed", range(8))
def test_is_close_to_the_reference_in_float64(backend, seed):
    dtype, options = FLOATS[seed % 4], {"k": 4, "activation": ["tanh", "sigmoid"][seed // 4]}
    *floats, lengths = problem(800 + seed, dtype=dtype)
    values, indices, *gradients = run(backend, *floats, lengths, **options)
    exact = run(backend, *(t.double() for t in floats), lengths, module=reference, **options)
    assert_equal(indices, exact[1])
    for actual, expected in zip((values, *gradients), (exact[0], *exact[2:]), strict=True):
        assert actual.dtype == dtype
        rounding = (16 if dtype.itemsize > 2 else 4) * torch.finfo(dtype).eps
        tolerance = rounding * (1 + expected.abs().max().item())
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", range(8))
def test_a_response_keeps_its_bits_for_any_k_and_in_any_batch(backend, seed):
    x, weight, bias, lengths = inputs = problem(900 + seed, dtype=FLOATS[seed % 4])
    best, one = (
        run(backend, *inputs, activation="tanh"),
        run(backend, *inputs, k=1, activation="tanh"),
    )
    assert_all_equal((one[0][..., 0], one[1][..., 0], *one[2:]), best)
    many = run(backend, *inputs, k=KS[seed], activation="tanh")[:2]
    assert_all_equal((result[..., 0] for result in many), best[:2])
    last = x[-lengths[-1] :], weight, bias, lengths[-1:]
    alone = run(backend, *last, k=KS[seed], activation="tanh")[:2]
    assert_all_equal(alone, (result[-1:] for result in many))


@pytest.mark.large
@pytest.mark.parametrize(
    ("lengths", "features", "filters", "window", "k"),
    [([12_000], 24, 20, 3, 64), ([4000, 0, 1, 900], 136, 50, 1, 16), ([5] * 300, 16, 40, 2, 3)],
)
def test_large_problems_for_any_thread_count(
    backend, set_threads, lengths, features, filters, window, k
):
    torch.manual_seed(0)
    shapes = (sum(lengths), features), (filters, features, window), (filters,)
    exact = [torch.randint(-2, 3, shape).float() for shape in shapes]
    rounded = [torch.randn(shape) for shape in shapes]
    set_threads(1)
    expected_exact = run(backend, *exact, lengths, k=k, module=reference)
    expected_rounded = run(backend, *rounded, lengths, k=k)
    for threads in (1, 3):
        set_threads(threads)
        assert_all_equal(run(backend, *exact, lengths, k=k), expected_exact)
        assert_all_equal(run(backend, *rounded, lengths, k=k), expected_rounded)


def test_gradients_reach_a_jagged_tensor(backend):
    rows = backend.leaf([[NAN], [1], [2], [3], [NAN], [5]])
    bags = backend.tensor([1, 5, 6]), backend.tensor([3, 1])
    x = torch.nested.nested_tensor_from_jagged(rows, *bags)
    ox.bag_topk_conv(x, backend.tensor([[3.0]]), k=2).sum().backward()
    assert_equal(rows.grad.flatten(), [0, 0, 3, 3, 0, 3])


def test_gradcheck(backend):
    torch.manual_seed(0)
    shapes = (7, 2), (2, 2, 2), (2,)
    inputs = [backend.leaf(torch.randn(shape), torch.float64) for shape in shapes]
    options = {"k": 2, "batch": backend.tensor([0, 3, 0, 2, 0, 3, 0]), "activation": "tanh"}
    assert torch.autograd.gradcheck(
        lambda *floats: ox.bag_topk_conv(*floats, **options), inputs, fast_mode=True
    )
