"""Bags given by `mask` and by `batch`. Unless a test says otherwise: one feature, a weight of 1."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import ordinal_ext as ox
from ordinal_ext import reference
from python_tests.ops.bags import problem, run, scatter
from python_tests.ops.compare import FLOATS, NAN, assert_all_equal, assert_equal


def pool(backend, rows, taps=(1,), **layout):
    """The values, the indices and the gradient of the rows."""
    x, weight = backend.leaf(rows), backend.tensor([[taps]], torch.float32)
    given = {key: backend.tensor(v) if isinstance(v, list) else v for key, v in layout.items()}
    values, indices = ox.bag_max_conv(x[..., None], weight, return_indices=True, **given)
    return values[:, 0], indices[:, 0], *torch.autograd.grad(values.sum(), x)


def test_left_padding_is_not_read_as_rows(backend):
    found = pool(backend, [[9, 9, 1, 2]], mask=[[0, 0, 1, 1]])
    assert_all_equal(found, ([2], [3], [[0, 0, 0, 1]]))


def test_a_masked_row_neither_wins_nor_poisons(backend):
    found = pool(backend, [[-3, NAN, -5]], mask=[[True, False, True]])
    assert_all_equal(found, ([-3], [0], [[1, 0, 0]]))


def test_a_window_steps_over_a_hole(backend):
    found = pool(backend, [[1, 7, 2]], taps=[1, 10], mask=[[1, 0, 1]])
    assert_all_equal(found, ([21], [0], [[1, 0, 10]]))


def test_everything_is_masked(backend):
    assert_all_equal(pool(backend, [[4, 5]], mask=[[0, 0]]), ([0], [-1], [[0, 0]]))


def test_a_batch_need_not_be_sorted(backend):
    found = pool(backend, [1, 5, 2, 4], batch=[1, 0, 1, 0])
    assert_all_equal(found, ([5, 2], [1, 2], [0, 1, 1, 0]))


def test_empty_bags_of_a_batch_do_not_vanish(backend):
    found = pool(backend, [3, -6], batch=[0, 2], num_bags=4)
    assert_all_equal(found, ([3, 0, -6, 0], [0, -1, 1, -1], [1, 1]))
    assert_equal(pool(backend, [3, -6], batch=[0, 2])[0], [3, 0, -6])


def test_no_rows_or_no_bags(backend):
    nothing = backend.tensor([], torch.int64)
    assert_all_equal(pool(backend, [], batch=nothing), ([], [], []))
    assert_all_equal(pool(backend, [], batch=nothing, num_bags=2), ([0, 0], [-1, -1], []))
    assert_all_equal(pool(backend, [[], []], mask=nothing.view(2, 0)), ([0, 0], [-1, -1], [[], []]))
    assert_all_equal(pool(backend, torch.ones(0, 3), mask=nothing.view(0, 3))[:2], ([], []))


@pytest.mark.parametrize("layout", ["mask", "batch"])
@pytest.mark.parametrize("seed", range(12))
def test_a_bag_has_the_bits_that_lengths_give_it(backend, layout, seed):
    x, weight, bias, lengths = problem(500 + seed, dtype=FLOATS[seed % 4])
    options = {"activation": "tanh"} | ({"k": 3} if seed % 3 == 0 else {})
    values, indices, grad_x, *gradients = run(backend, x, weight, bias, lengths, **options)
    spread, given, places = scatter(x, lengths, layout)
    spread = spread if seed % 2 else spread.mT.contiguous().mT
    found = run(backend, spread, weight, bias, **given, **options)

    assert_equal(found[0], values)
    starts = (lengths.cumsum(0) - lengths).view(-1, *[1] * (indices.dim() - 1))
    rows = places[-1][(starts + indices.cpu()).clamp(0, len(x) - 1)]
    assert_equal(found[1], torch.where(indices.cpu() < 0, -1, rows))
    assert_equal(found[2], torch.zeros_like(spread).index_put(places, grad_x.cpu()))
    assert_all_equal(found[3:], gradients)


@pytest.mark.parametrize("layout", ["mask", "batch"])
@pytest.mark.parametrize("seed", range(8))
def test_equals_the_reference_where_sums_are_exact(backend, layout, seed):
    x, weight, bias, lengths = problem(600 + seed, exact=True, dtype=FLOATS[seed % 4])
    x, given, _ = scatter(x, lengths, layout)
    options = given | {"padding": seed % 3} | ({"k": 5} if seed >= 4 else {})
    inputs = backend, x, weight, bias
    assert_all_equal(run(*inputs, **options), run(*inputs, module=reference, **options))


@pytest.mark.large
@pytest.mark.parametrize("layout", ["mask", "batch"])
def test_long_deep_bags_for_any_thread_count(backend, set_threads, layout):
    """Such bags are screened, and are cut between threads."""
    torch.manual_seed(0)
    lengths = torch.tensor([5000, 0, 1, 2000])
    x, weight, bias = torch.randn(7001, 136), torch.randn(70, 136), torch.randn(70)
    values, _, grad_x, *gradients = run(backend, x, weight, bias, lengths)
    spread, given, places = scatter(x, lengths, layout)
    for threads in (1, 3):
        set_threads(threads)
        found = run(backend, spread, weight, bias, **given)
        assert_all_equal((found[0], found[2][places], *found[3:]), (values, grad_x, *gradients))


def test_the_layout_may_change_before_backward(backend):
    x, mask = backend.leaf([[[1], [2]]]), backend.tensor([[1, 0]])
    values = ox.bag_max_conv(x, backend.tensor([[1.0]]), mask=mask)
    mask.fill_(1)
    values.backward()
    assert_equal(x.grad.flatten(), [1, 0])


@pytest.mark.parametrize("layout", ["mask", "batch"])
def test_x_is_not_copied(device, layout):
    x, given, _ = scatter(torch.randn(9, 4), torch.tensor([5, 4]), layout)
    x, readers = x.to(device), []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, _, args=(), kwargs=None):
            readers.extend(str(op) for argument in args if argument is x)
            return op(*args, **kwargs or {})

    weight, given[layout] = torch.ones(3, 4, device=device), given[layout].to(device)
    with Watch():
        ox.bag_max_conv(x, weight, return_indices=True, **given)
    assert readers == ["ordinal_ext.bag_pool_kernel.default"]
