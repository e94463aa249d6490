"""Small inputs with known answers. Unless a test says otherwise: one feature, and a weight of 1."""

from functools import partial

import pytest
import torch

import ordinal_ext as ox
from python_tests.ops.compare import FLOATS, INF, NAN, assert_all_equal, assert_equal

LAYOUTS = ["lengths", "offsets", "zero-padded", "nan-padded", "jagged", "holes", "mask", "batch"]


@pytest.fixture(params=[*LAYOUTS, "first of the top 2"])
def pool(request, backend):
    """Pools lists of numbers, in each layout, and returns the values and indices of one filter."""

    def run(bags, taps=(1,), bias=None, **options):
        lengths = backend.tensor([len(bag) for bag in bags], torch.int32)
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        packed = backend.tensor([row for bag in bags for row in bag], torch.float32)[:, None]
        width = max(map(len, bags)) + 1
        filler = 0 if request.param == "zero-padded" else NAN
        padded = backend.tensor(
            [bag + [filler] * (width - len(bag)) for bag in bags], torch.float32
        )[..., None]
        if request.param == "lengths":
            x, options["lengths"] = packed, lengths
        elif request.param == "offsets":
            x, options["offsets"] = packed, offsets
        elif request.param == "jagged":
            x = torch.nested.nested_tensor_from_jagged(packed, offsets)
        elif request.param == "holes":
            starts = backend.tensor(torch.arange(len(bags) + 1) * width)
            x = torch.nested.nested_tensor_from_jagged(padded.flatten(0, 1), starts, lengths.long())
        elif request.param == "mask":  # every other row is a hole
            x = torch.stack([padded * NAN, padded], 2).flatten(1, 2)
            rows = backend.tensor(torch.arange(2 * width))
            options["mask"] = (rows % 2 == 1) & (rows < 2 * lengths[:, None])
        elif request.param == "batch":  # the last bag comes first
            batch = torch.repeat_interleave(lengths)
            batch, order = batch.sort(descending=True, stable=True)
            x, options["batch"], options["num_bags"] = packed[order], batch, len(bags)
        else:
            x, options["lengths"] = padded, lengths
        weight = backend.tensor([[taps]], torch.float32)
        bias = None if bias is None else backend.tensor([bias], torch.float32)
        function = ox.bag_max_conv if request.param in LAYOUTS else partial(ox.bag_topk_conv, k=2)
        results = function(x, weight, bias, return_indices=True, **options)
        values, indices = (result.flatten(1)[:, 0] for result in results)
        assert indices.dtype == torch.int64
        if request.param == "mask":
            indices = indices // 2
        elif request.param == "batch":
            indices = torch.where(indices < 0, indices, indices - (len(x) - offsets[1:]))
        return values, indices

    return run


def test_padding_never_wins(pool):
    assert_equal(pool([[1, 2], [3, 4, 5]], taps=[-1])[0], [-1, -3])
    assert_equal(pool([[1, 2]], taps=[-1])[0], [-1])


def test_the_bias_does_not_lift_padding(pool):
    assert_equal(pool([[-2], [-1, -3]], bias=5)[0], [3, 4])


def test_the_max_does_not_start_at_zero(pool):
    assert_all_equal(pool([[-7, -4]]), ([-4], [1]))


def test_a_window_stays_in_its_bag(pool):
    assert_equal(pool([[1, 5], [9, -9]], taps=[1, 1])[0], [6, 0])


def test_a_bag_shorter_than_the_window(pool):
    assert_all_equal(pool([[1, 2]], taps=[1, 10, 100]), ([21], [0]))
    assert_all_equal(pool([[1, 2], [0, 0, 1, 2]], taps=[1, 10, 100]), ([21, 210], [0, 1]))


def test_an_empty_bag_is_zero_whatever_follows_the_max(pool):
    assert_all_equal(pool([[4], [], [6]], bias=1), ([5, 0, 7], [0, -1, 0]))
    assert_all_equal(pool([[], [-1]], bias=1, activation="sigmoid"), ([0, 0.5], [-1, 0]))


def test_the_first_of_many_ties_wins(pool):
    assert_all_equal(pool([[3] * 5000]), ([3], [0]))


def test_the_winner_is_chosen_before_the_bias_and_activation(pool):
    assert_all_equal(pool([[-3, -1, -2]], activation="relu"), ([0], [1]))
    assert_all_equal(pool([[1, 2]], bias=2.0**30), ([2.0**30], [1]))


@pytest.mark.parametrize("activation", [None, "relu"])
def test_the_first_nan_wins(pool, activation):
    bags = [[NAN, 1], [1, NAN], [3], [INF, NAN, NAN]]
    assert_all_equal(pool(bags, activation=activation), ([NAN, NAN, 3, NAN], [0, 1, 0, 1]))


def test_a_bag_of_minus_infinity_has_a_winner(pool):
    assert_all_equal(pool([[-INF, -INF]]), ([-INF], [0]))


def gradients(backend, rows, offsets, upstream, dtype=torch.float32):
    x = backend.leaf(torch.tensor(rows).view(-1, 1), dtype)
    weight, bias = backend.leaf([[1]], dtype), backend.leaf([0], dtype)
    values = ox.bag_max_conv(x, weight, bias, offsets=backend.tensor(offsets))
    values.backward(backend.tensor(upstream, dtype).view(-1, 1))
    return values.detach().flatten(), x.grad.flatten(), weight.grad.flatten(), bias.grad


def test_an_empty_bag_gives_no_gradient(backend):
    assert_all_equal(
        gradients(backend, [4, 6], [0, 1, 1, 2], [1, 1, 1]), ([4, 0, 6], [1, 1], [10], [2])
    )


def test_only_empty_bags_or_none(backend):
    assert_all_equal(gradients(backend, [], [0, 0, 0], [1, 1]), ([0, 0], [], [0], [0]))
    assert_all_equal(gradients(backend, [], [0], []), ([], [], [0], [0]))


@pytest.mark.parametrize(("features", "filters"), [(0, 3), (3, 0), (0, 0)])
def test_no_features_or_no_filters(backend, features, filters):
    x, weight = (
        backend.leaf(torch.ones(2, 4, features)),
        backend.leaf(torch.ones(filters, features)),
    )
    bias = backend.leaf(torch.ones(filters))
    values = ox.bag_max_conv(x, weight, bias)
    values.sum().backward()
    assert_all_equal(
        (values, x.grad, bias.grad), (torch.ones(2, filters), torch.zeros_like(x), [2] * filters)
    )


def test_only_the_first_tie_gets_the_gradient(backend):
    assert_all_equal(gradients(backend, [2, 2, 1], [0, 3], [-1]), ([2], [-1, 0, 0], [-2], [-1]))


def test_a_nan_bag_with_no_upstream_gradient_poisons_nothing(backend):
    assert_all_equal(gradients(backend, [NAN, 2], [0, 1, 2], [0, 1]), ([NAN, 2], [0, 1], [2], [1]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_gradients_are_not_summed_in_half_precision(backend, dtype):
    *_, weight, bias = gradients(backend, [1] * 4096, list(range(4097)), [1] * 4096, dtype)
    assert_all_equal((weight, bias), ([4096], [4096]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.cpu_only
def test_every_half_precision_value_rounds_as_in_torch(backend, dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(-1, 1, 1)
    weight = torch.tensor([[1], [1.5], [0.3], [2.0**-9]], dtype=dtype)
    assert_equal(ox.bag_max_conv(x, weight), (x[:, 0].float() * weight.float().T).to(dtype))


def test_the_result_may_be_changed_in_place(backend):
    weight = backend.leaf([[1]])
    ox.bag_max_conv(backend.tensor([[[2.0]]]), weight).mul_(3).backward()
    assert weight.grad == 6


@pytest.mark.large
def test_a_large_bag_needs_no_matrix_of_responses(backend):
    x = torch.zeros(10**6, 8, device=backend.device)
    x[654_321] = 1
    weight = torch.ones(4096, 8, device=backend.device)
    values, indices = ox.bag_max_conv(x[None], weight, return_indices=True)
    assert (values == 8).all()
    assert (indices == 654_321).all()


@pytest.mark.large
@pytest.mark.slow
@pytest.mark.parametrize("features", [1, 256])
def test_more_than_2_to_the_31_elements(backend, features):
    if features == 1 and backend.name == "baseline":
        pytest.skip("takes minutes, and indexes as the other instruction sets do")
    rows = 2**31 // features + 5
    x = torch.zeros(1, rows, features, dtype=torch.bfloat16, device=backend.device)
    x[0, -1] = 1
    weight = backend.leaf(torch.ones(1, features), torch.bfloat16)
    values, indices = ox.bag_max_conv(x.requires_grad_(), weight, return_indices=True)
    values.backward()
    assert (values.item(), indices.item()) == (features, rows - 1)
    assert (weight.grad == 1).all()
    assert (x.grad[0, -1] == 1).all()
    assert x.grad[0, :-1].max() == 0


@pytest.mark.cpu_only
def test_strides_past_2_to_the_31(backend):
    # Pages that are never touched take no memory.
    x = torch.empty(2**31 + 8, dtype=torch.float16).as_strided((3, 4), (2**30, 1))
    x.copy_(torch.arange(3)[:, None])
    values, indices = ox.bag_max_conv(x[None], x.new_ones(1, 4), return_indices=True)
    assert (values.item(), indices.item()) == (8, 2)


@pytest.mark.parametrize("rows", [3, 40])
def test_most_filters_may_pick_one_row(backend, rows):
    torch.manual_seed(0)
    x, weight = torch.randint(-2, 3, (2, rows, 24)).float(), torch.randint(-2, 3, (700, 24)).float()
    x[..., 0], weight[:, 0] = 0, torch.rand(700) < 0.6
    x[:, 1, 0] = 200
    results = []
    for function in (ox.bag_max_conv, ox.reference.bag_max_conv):
        inputs = backend.leaf(x), backend.leaf(weight)
        values, indices = function(*inputs, return_indices=True)
        results.append((values, indices, *torch.autograd.grad(values.sum(), inputs)))
    assert (indices == 1).float().mean() > 0.5
    assert_all_equal(*results)
