"""A loss hands its kernel's gradient over to the first backward pass, which must never show."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import ordinal_ext as ox
from python_tests.ecosystem.subjects import assert_same_bits

ROWS = 12
RANKS = torch.arange(ROWS) % 2
LOSSES = {
    "hinge": lambda x: ox.adjacent_rank_hinge(x[:, 0], RANKS, 2),
    "cnnpor": lambda x: ox.cnnpor_loss(x, x[:, 0], RANKS),
    "pos_at_top": lambda x: ox.pos_at_top_loss(x, RANKS[:, None].expand(-1, 2)),
}
pytestmark = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


@pytest.fixture
def x():
    return torch.randn(ROWS, 2, generator=torch.Generator().manual_seed(0)).requires_grad_()


def gradient(loss, x, *factor, **options):
    return torch.autograd.grad(loss(x), x, *factor, **options)[0]


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_retained_graph_gives_the_same_gradient_again(loss, x, checkpointed):
    expected = gradient(loss, x, torch.tensor(2.0)) / 2
    value = checkpoint(loss, x, use_reentrant=False) if checkpointed else loss(x)
    for retain in (True, True, False):
        (found,) = torch.autograd.grad(value, x, retain_graph=retain)
        assert_same_bits(found, expected)
        found.zero_()
    with pytest.raises(RuntimeError, match="a second time"):
        value.backward()


def test_batched_and_traced_factors_are_not_taken_for_1(loss, x):
    expected, factors = gradient(loss, x), torch.tensor([1.0, 2.0])
    batched = gradient(loss, x, factors, is_grads_batched=True)
    assert_same_bits(batched, torch.stack([expected, 2 * expected]))
    traced = make_fx(lambda x, factor: gradient(loss, x, factor))(x, factors[0])
    assert_same_bits(traced(x, factors[1]), 2 * expected)


def test_a_factor_of_1_keeps_its_tangent(loss, x):
    value = loss(x)
    with forward_ad.dual_level():
        factor = forward_ad.make_dual(torch.tensor(1.0), torch.tensor(2.0))
        found, tangent = forward_ad.unpack_dual(torch.autograd.grad(value, x, factor)[0])
    assert_same_bits(tangent, 2 * found)


def test_overwritten_inputs_serve_one_backward_pass_and_raise_in_the_next(loss, x):
    expected, copy = gradient(loss, x), x.clone()
    value = loss(copy)
    copy.zero_()
    assert_same_bits(torch.autograd.grad(value, x, retain_graph=True)[0], expected)
    with pytest.raises(RuntimeError, match="inplace"):
        value.backward()


def test_targets_may_come_from_inference_mode(loss, x, monkeypatch):
    expected = gradient(loss, x)
    with torch.inference_mode():
        monkeypatch.setitem(globals(), "RANKS", RANKS.clone())
    assert_same_bits(gradient(loss, x), expected)
