"""Seeded random problems, against the reference and against themselves."""

import pytest
import torch
import torch.nn.functional as F

import ordinal_ext as ox
from ordinal_ext import reference
from python_tests.ops.bags import pad_bags, problem, run
from python_tests.ops.compare import FLOATS, NAN, assert_all_equal, assert_equal


@pytest.mark.parametrize("seed", range(48))
def test_equals_the_reference_where_sums_are_exact(backend, seed):
    x, weight, bias, lengths = problem(seed, exact=True, dtype=FLOATS[seed % 4])
    x = pad_bags(x, lengths) if seed % 3 == 0 else x
    inputs, activation = (backend, x, weight, bias, lengths), "relu" if seed % 5 == 0 else None
    expected = run(*inputs, activation=activation, function=reference.bag_max_conv)
    assert_all_equal(run(*inputs, activation=activation), expected)


@pytest.mark.parametrize("seed", range(32))
def test_is_close_to_the_reference_in_float64(backend, seed):
    dtype, activation = FLOATS[seed % 4], [None, "relu", "tanh", "sigmoid"][seed // 4 % 4]
    *floats, lengths = problem(100 + seed, dtype=dtype)
    values, indices, *gradients = run(backend, *floats, lengths, activation=activation)
    wide = [tensor.double() for tensor in floats]
    exact = run(backend, *wide, lengths, activation=activation, function=reference.bag_max_conv)
    assert_equal(indices, exact[1])
    for actual, expected in zip((values, *gradients), (exact[0], *exact[2:]), strict=True):
        assert actual.dtype == dtype
        tolerance = (
            (16 if dtype.itemsize > 2 else 3)
            * torch.finfo(dtype).eps
            * (1 + expected.abs().max().item())
        )
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", range(16))
def test_a_bag_keeps_its_bits_in_any_batch_and_layout(backend, seed):
    x, weight, bias, lengths = map(backend.tensor, problem(200 + seed, dtype=FLOATS[seed % 4]))

    def pool(x, weight=weight, **layout):
        return ox.bag_max_conv(x, weight, bias, activation="sigmoid", return_indices=True, **layout)

    expected = pool(x, lengths=lengths)
    alone = [pool(bag[None]) for bag in x.split(lengths.tolist())]
    assert_all_equal(map(torch.cat, zip(*alone, strict=True)), expected)
    assert_all_equal(pool(x, offsets=F.pad(lengths.cumsum(0), (1, 0))), expected)
    assert_all_equal(pool(x, lengths=lengths.cpu().repeat_interleave(2)[::2]), expected)
    padded = pad_bags(x, lengths.cpu())
    assert_all_equal(pool(padded, lengths=lengths), expected)
    assert_all_equal(
        pool(padded.transpose(0, 1).contiguous().transpose(0, 1), lengths=lengths), expected
    )
    assert_all_equal(pool(x.T.contiguous().T, weight.mT.contiguous().mT, lengths=lengths), expected)
    assert_all_equal(pool(F.pad(x, (1, 2), value=NAN)[:, 1:-2], lengths=lengths), expected)


@pytest.mark.parametrize("seed", range(8))
def test_strides_do_not_change_the_gradients(backend, seed):
    x, *rest = problem(300 + seed, dtype=FLOATS[seed % 4])
    assert_all_equal(run(backend, x.T.contiguous().T, *rest), run(backend, x, *rest))


@pytest.mark.parametrize("seed", range(12))
def test_padding_is_zero_rows_at_both_ends(backend, seed):
    x, weight, bias, lengths = problem(400 + seed, exact=True, dtype=FLOATS[seed % 4])
    padding = 1 + seed % 3

    def explicit(x, *floats, lengths, return_indices):
        bags = [
            F.pad(bag, (0, 0, padding, padding)) if len(bag) else bag
            for bag in x.split(lengths.tolist())
        ]
        longer = lengths + 2 * padding * (lengths > 0)
        return reference.bag_max_conv(torch.cat(bags), *floats, lengths=longer, return_indices=True)

    inputs = backend, x, weight, bias, lengths
    assert_all_equal(run(*inputs, padding=padding), run(*inputs, function=explicit))


def test_gradients_reach_a_jagged_tensor_but_not_its_holes(backend):
    rows = backend.leaf([[NAN], [1], [2], [NAN], [5], [4], [NAN]])
    x = torch.nested.nested_tensor_from_jagged(
        rows, backend.tensor([1, 4, 7]), backend.tensor([2, 2])
    )
    ox.bag_max_conv(x, backend.tensor([[3.0]])).sum().backward()
    assert_equal(rows.grad.flatten(), [0, 0, 3, 0, 3, 0, 0])


@pytest.mark.large
@pytest.mark.parametrize(
    ("lengths", "features", "filters", "window"),
    [
        ([30_000], 24, 70, 3),
        ([9000, 0, 1, 4000], 136, 50, 1),
        ([5] * 1500, 16, 40, 2),
        ([20], 130, 9000, 1),
    ],
)
def test_large_problems_for_any_thread_count(
    backend, set_threads, lengths, features, filters, window
):
    torch.manual_seed(0)
    shapes = (sum(lengths), features), (filters, features, window), (filters,)
    exact = [torch.randint(-2, 3, shape).float() for shape in shapes]
    exact[0][[sum(lengths) // 2, -1], 0] = torch.tensor([7.0, 7.0])
    rounded = [torch.randn(shape) for shape in shapes]
    set_threads(1)
    expected_exact = run(backend, *exact, lengths, function=reference.bag_max_conv)
    expected_rounded = run(backend, *rounded, lengths)
    for threads in (1, 2, 5):
        set_threads(threads)
        assert_all_equal(run(backend, *exact, lengths), expected_exact)
        assert_all_equal(run(backend, *rounded, lengths), expected_rounded)


@pytest.mark.large
def test_the_first_nan_wins_across_threads(backend, set_threads):
    set_threads(4)
    x = torch.randn(1, 40_000, 16, generator=torch.Generator().manual_seed(0))
    x[0, [21_000, 39_000], 3] = NAN
    values, indices = ox.bag_max_conv(
        backend.tensor(x), backend.tensor(torch.ones(40, 16)), return_indices=True
    )
    assert values.isnan().all()
    assert (indices == 21_000).all()


@pytest.mark.parametrize("activation", [None, "relu", "tanh", "sigmoid"])
def test_gradcheck(backend, activation):
    torch.manual_seed(0)
    inputs = [
        backend.leaf(torch.randn(shape), torch.float64) for shape in ((7, 2), (3, 2, 2), (3,))
    ]
    lengths = backend.tensor([4, 0, 1, 2])
    assert torch.autograd.gradcheck(
        lambda *floats: ox.bag_max_conv(*floats, lengths=lengths, activation=activation), inputs
    )


@pytest.mark.parametrize("wanted", range(3))
def test_each_gradient_alone(backend, wanted):
    *floats, lengths = problem(7)
    expected = run(backend, *floats, lengths, activation="tanh")[2 + wanted]
    inputs = [backend.tensor(tensor, requires_grad=i == wanted) for i, tensor in enumerate(floats)]
    values = ox.bag_max_conv(*inputs, lengths=lengths, activation="tanh")
    values.backward(torch.arange(values.numel(), device=values.device).view_as(values) % 5 - 2.0)
    assert_equal(inputs[wanted].grad, expected)
