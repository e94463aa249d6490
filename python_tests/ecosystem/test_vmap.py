"""The pooling ops under `vmap`, for each choice of which arguments differ between samples."""

import pytest
import torch
import torch.nn.functional as F
from torch.func import grad, jacrev, vmap
from torch.profiler import ProfilerActivity, profile

import ordinal_ext as ox
from python_tests.ecosystem.subjects import assert_same_bits

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")
SAMPLES, BAGS, ROWS = 3, 4, 9


def integers(*shape, device="cpu"):
    """Their sums are exact in any order."""
    return torch.randint(-3, 4, shape, device=device).float()


def draw(layout, device):
    """x, weight, bias and the layout, for every sample."""
    torch.manual_seed(0)
    batch = torch.randint(BAGS, (SAMPLES, ROWS), device=device)
    mask = batch[:, None] == torch.arange(BAGS, device=device)[:, None]
    lengths = mask.sum(2)
    given = {"offsets": F.pad(lengths.cumsum(1), (1, 0)), "mask": mask, "batch": batch}
    rows = (BAGS, ROWS) if layout in ("padded", "mask") else (ROWS,)
    floats = (integers(SAMPLES, *shape, device=device) for shape in ((*rows, 2), (5, 2, 2), (5,)))
    return *floats, given.get(layout, lengths)


def pooling(layout):
    def pool(x, weight, bias, given):
        options = {"lengths" if layout == "padded" else layout: given}
        options |= {"num_bags": BAGS} if layout == "batch" else {}
        function = ox.bag_max_conv if layout in ("offsets", "mask") else ox.bag_topk_conv
        options |= {} if function is ox.bag_max_conv else {"k": 2}
        return function(x, weight, bias, activation="relu", return_indices=True, **options)

    return pool


def assert_vmap_is_the_loop(function, inputs, mapped):
    """Samples lie in the last dimension of the `mapped` inputs. The others are the first's."""
    given = [x.movedim(0, -1) if i in mapped else x[0] for i, x in enumerate(inputs)]
    dims = tuple(-1 if i in mapped else None for i in range(len(inputs)))
    each = [
        function(*(x[sample if i in mapped else 0] for i, x in enumerate(inputs)))
        for sample in range(SAMPLES)
    ]
    assert_same_bits(vmap(function, dims)(*given), tuple(map(torch.stack, zip(*each, strict=True))))


@pytest.mark.parametrize("layout", ["lengths", "offsets", "padded", "mask", "batch"])
@pytest.mark.parametrize("mapped", [{0}, {1}, {2}, {3}, {0, 3}, {0, 1, 2, 3}], ids=str)
def test_values_indices_and_per_sample_gradients(device, layout, mapped):
    pool, inputs = pooling(layout), draw(layout, device)
    assert_vmap_is_the_loop(pool, inputs, mapped)
    for wanted in ((0,), (1, 2), (0, 1, 2)):
        gradients = grad(lambda *inputs: pool(*inputs)[0].square().sum(), wanted)
        assert_vmap_is_the_loop(gradients, inputs, mapped)


@pytest.mark.parametrize("layout", ["lengths", "offsets", "mask", "batch"])
def test_jacobians_and_vmap_within_vmap(device, layout):
    pool, inputs = pooling(layout), draw(layout, device)
    jacobian = jacrev(lambda *inputs: pool(*inputs)[0], (0, 1))
    first = [x[0] for x in inputs]
    expected = torch.autograd.functional.jacobian(
        lambda *both: pool(*both, *first[2:])[0], tuple(first[:2])
    )
    assert_same_bits(jacobian(*first), expected)
    assert_vmap_is_the_loop(jacobian, inputs, {0, 3})
    assert_vmap_is_the_loop(vmap(pool), [torch.stack([x, x.flip(0), x]) for x in inputs], {1, 3})


@pytest.mark.parametrize("documents", [(4,), (2, 3)], ids=["pairs", "candidates"])
@pytest.mark.parametrize("mapped", [{0}, {1}, {2}, {0, 1, 2}], ids=str)
def test_maxsim(device, documents, mapped):
    def loss(queries, documents, mask):
        return ox.maxsim(queries, documents, document_mask=mask).square().sum()

    torch.manual_seed(0)
    shapes = (2, 3, 2), (*documents, 5, 2), (*documents, 5)
    *rows, mask = (integers(SAMPLES, *shape, device=device) for shape in shapes)
    assert_vmap_is_the_loop(grad(loss, (0, 1)), [*rows, mask > 0], mapped)


@pytest.mark.parametrize("wanted", [(0,), (0, 1)], ids=["queries", "both"])
@pytest.mark.parametrize("mapped", [{0}, {1}, {2}, {3}, {0, 3}, {0, 1, 2, 3}], ids=str)
def test_maxsim_over_a_store(device, wanted, mapped):
    def loss(queries, rows, lengths, ids):
        scores = ox.maxsim(queries, rows, document_lengths=lengths, candidates=ids)
        return scores.clamp(min=-99).square().sum()

    rows, _, _, lengths = draw("lengths", device)
    ids = torch.randint(-1, BAGS, (SAMPLES, 2, 5), device=device)
    queries = integers(SAMPLES, 2, 3, 2, device=device)
    assert_vmap_is_the_loop(grad(loss, wanted), [queries, rows, lengths, ids], mapped)


def test_an_ensemble_on_a_jagged_tensor_with_holes(device):
    offsets, lengths = (torch.tensor(each, device=device) for each in ([1, 4, 8], [2, 3]))
    x = torch.nested.nested_tensor_from_jagged(integers(9, 2, device=device), offsets, lengths)
    weights = integers(SAMPLES, 5, 2, device=device)
    assert_vmap_is_the_loop(grad(lambda w: ox.bag_max_conv(x, w).sum(), (0,)), [weights], {0})


def test_the_number_of_calls_does_not_grow_with_the_samples():
    def calls(samples):
        gradients = vmap(grad(lambda w, x: ox.bag_max_conv(x, w).sum(), (0, 1)), (None, 0))
        with profile(activities=[ProfilerActivity.CPU]) as found:
            gradients(torch.ones(5, 2), torch.ones(samples, 3, 4, 2))
        return [event.name for event in found.events() if "ordinal_ext" in event.name]

    assert calls(2) == calls(20) == ["ordinal_ext::bag_pool", "ordinal_ext::bag_pool_backward"]


@pytest.mark.parametrize(
    ("name", "given"), [("lengths", [[1, 3], [1, 1]]), ("offsets", [[0, 1, 2], [0, 2, 3]])]
)
def test_a_fault_of_one_sample_cannot_hide_in_the_next(name, given):
    pool = vmap(lambda x, given: ox.bag_max_conv(x, torch.ones(1, 1), **{name: given}))
    with pytest.raises(ValueError, match=f"{name} must .* the 3 rows of x"):
        pool(torch.ones(2, 3, 1), torch.tensor(given))


@pytest.mark.parametrize(
    ("x", "lengths", "message"),
    [
        ((2, 3, 1), [3, 3], r"lengths must have one dimension, but has the shape \[\]"),
        ((2, 1), [[1], [1]], r"x must be .* the shape \[1\]"),
        ((2, 1, 3, 1), [[3], [4]], r"lengths\[0\] is 4"),
    ],
)
def test_an_error_describes_one_sample(x, lengths, message):
    pool = vmap(lambda x, lengths: ox.bag_max_conv(x, torch.ones(1, 1), lengths=lengths))
    with pytest.raises(ValueError, match=message):
        pool(torch.ones(x), torch.tensor(lengths))
