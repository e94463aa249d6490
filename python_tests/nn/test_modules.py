import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import ordinal_ext as ox


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 1},
        {"kernel_size": 3, "padding": 1, "bias": False},
        {"kernel_size": 2, "padding": 4},
        {"kernel_size": 5, "padding": "same"},
        {"kernel_size": 2, "padding": "valid", "padding_mode": "reflect"},
    ],
)
def test_bag_max_conv_replaces_conv1d_and_max(device, options):
    torch.manual_seed(0)
    conv = nn.Conv1d(4, 6, **options, device=device, dtype=torch.float64)
    layer = ox.nn.BagMaxConv.from_conv1d(conv, activation="tanh")
    x = torch.randn(15, 4, device=device, dtype=torch.float64, requires_grad=True)
    lengths = [2, 9, 4]

    pooled = [conv(bag.T).max(dim=1) for bag in x.split(lengths)]
    expected = torch.stack([bag.values for bag in pooled]).tanh()
    values, indices = layer(x, torch.tensor(lengths), return_indices=True)
    torch.testing.assert_close(values, expected)
    assert torch.equal(indices, torch.stack([bag.indices for bag in pooled]))
    torch.testing.assert_close(
        torch.autograd.grad(values.sum(), [x, *layer.parameters()]),
        torch.autograd.grad(expected.sum(), [x, *conv.parameters()]),
    )


def test_every_layout_is_padded_alike_and_an_empty_bag_stays_empty():
    torch.manual_seed(0)
    layer = ox.nn.BagMaxConv(3, 4, window=3, padding=2)
    bags, lengths = [torch.randn(n, 3) for n in (1, 0, 5)], torch.tensor([1, 0, 5])
    values, indices = layer(torch.cat(bags), lengths, return_indices=True)
    assert (values[1].tolist(), indices[1].tolist()) == ([0] * 4, [-1] * 4)
    padded = nn.utils.rnn.pad_sequence(bags, batch_first=True, padding_value=torch.nan)
    assert torch.equal(values, layer(padded, lengths))
    assert torch.equal(values, layer(torch.cat(bags), offsets=torch.tensor([0, 1, 1, 6])))
    assert torch.equal(values, layer(torch.nested.nested_tensor(bags, layout=torch.jagged)))
    assert torch.equal(values, layer(padded, mask=padded[..., 0].isfinite()))
    assert torch.equal(values, layer(torch.cat(bags), batch=torch.repeat_interleave(lengths)))


def test_bag_topk_conv_replaces_conv1d_and_topk(device):
    torch.manual_seed(0)
    conv, x = nn.Conv1d(4, 6, 3, padding=1, device=device).double(), torch.randn(2, 9, 4)
    layer, x = ox.nn.BagTopKConv.from_conv1d(conv, k=4), x.to(device, torch.float64)
    torch.testing.assert_close(layer(x, return_indices=True), tuple(conv(x.mT).topk(4)))
    assert repr(layer) == "BagTopKConv(4, 6, window=3, padding=1, activation=None, bias=True, k=4)"
    assert nn.utils.skip_init(ox.nn.BagTopKConv, 4, 6, k=2).weight.shape == (6, 4, 1)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("share", [True, False])
def test_from_linear(device, bias, share):
    torch.manual_seed(0)
    linear, x = nn.Linear(4, 6, bias, device).eval(), torch.randn(2, 9, 4, device=device)
    layer = ox.nn.BagMaxConv.from_linear(linear, activation="relu", share=share)
    torch.testing.assert_close(layer(x), linear(x).relu().amax(1))
    assert layer.weight.shape == ((6, 4) if share else (6, 4, 1))
    assert not layer.training
    for ours, theirs in zip(layer.parameters(), linear.parameters(), strict=True):
        assert (ours is theirs) == (ours.data_ptr() == theirs.data_ptr()) == share


def test_shared_parameters_stay_tied_through_a_copy_and_a_cast():
    conv = nn.Conv1d(4, 6, 3)
    model = nn.ModuleList([conv, ox.nn.BagMaxConv.from_conv1d(conv, share=True)])
    twin = copy.deepcopy(model).double()
    assert twin[0].weight is twin[1].weight
    assert len(list(twin.parameters())) == 2


def test_allow_tf32_changes_nothing_on_the_cpu():
    layer, x = ox.nn.BagTopKConv(64, 8, k=2, allow_tf32=True), torch.randn(2, 9, 64)
    expected = ox.bag_topk_conv(x, layer.weight, layer.bias, k=2)
    assert torch.equal(layer(x), expected)
    assert torch.equal(ox.maxsim(x, x, allow_tf32=True), ox.maxsim(x, x))
    assert "allow_tf32=True" in repr(layer)


def test_it_starts_as_conv1d_does_and_shares_its_state_dict():
    torch.manual_seed(0)
    conv = nn.Conv1d(4, 6, 3)
    torch.manual_seed(0)
    layer = ox.nn.BagMaxConv(4, 6, window=3)
    torch.testing.assert_close(layer.state_dict(), conv.state_dict())
    layer.load_state_dict(conv.state_dict())
    assert repr(layer) == "BagMaxConv(4, 6, window=3, padding=0, activation=None, bias=True)"


def test_from_conv1d_copies_and_draws_no_random_numbers():
    conv = nn.Conv1d(4, 6, 3).requires_grad_(False)
    state = torch.get_rng_state()
    layer = ox.nn.BagMaxConv.from_conv1d(conv)
    assert torch.equal(state, torch.get_rng_state())
    assert not layer.weight.requires_grad
    layer.weight.zero_()
    assert conv.weight.all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 2}, "stride"),
        ({"dilation": 2}, "dilation"),
        ({"groups": 2}, "groups=2"),
        ({"padding": "same"}, "even kernel_size 2"),
        ({"padding": 1, "padding_mode": "circular"}, "circular"),
    ],
)
def test_from_conv1d_refuses_what_it_cannot_copy(options, message):
    with pytest.raises(ValueError, match=message):
        ox.nn.BagMaxConv.from_conv1d(nn.Conv1d(4, 4, 2, **options))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ox.nn.BagMaxConv(3, 4, window=0), "window is 0"),
        (lambda: ox.nn.BagMaxConv(3, 4, padding=-1), "padding is -1"),
        (lambda: ox.nn.BagMaxConv(3, 4, activation="gelu"), "activation is 'gelu'"),
        (lambda: ox.nn.BagMaxConv.from_conv1d(nn.Conv2d(1, 1, 1)), "conv must be a Conv1d"),
        (lambda: ox.nn.BagMaxConv.from_linear(nn.Conv1d(1, 1, 1)), "linear must be a Linear"),
        (
            lambda: ox.nn.BagMaxConv.from_linear(weight_norm(nn.Linear(1, 1)), share=True),
            "share=True .* computes its weight",
        ),
        (lambda: ox.nn.BagTopKConv(3, 4, k=65), "k is 65"),
        (lambda: ox.nn.OrdinalHead(3, 0), "num_ranks is 0"),
        (lambda: ox.nn.PosAtTopLoss(process_group="world"), "process_group .* 'world'"),
    ],
)
def test_bad_settings(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_the_ordinal_head_keeps_its_batch_dimension(rows):
    logits, scores = ox.nn.OrdinalHead(3, 5)(torch.zeros(rows, 3))
    assert (logits.shape, scores.shape) == ((rows, 5), (rows,))


def test_the_loss_modules_pass_on_every_option():
    torch.manual_seed(0)
    logits, scores = torch.randn(40, 6), torch.randn(40)
    ranks, paired = torch.tensor([0, 1, 3, 5])[torch.randint(4, (40,))], torch.rand(40) < 0.5
    common = {"margin": 0.3, "reduction": "sum", "ignore_index": 5}
    hinge = common | {"pairs": "aligned", "bridge_gaps": True}
    cnnpor = hinge | {"C": 2, "class_weight": torch.rand(6)}

    loss = ox.nn.AdjacentRankHingeLoss(6, **hinge)(scores, ranks)
    assert loss == ox.adjacent_rank_hinge(scores, ranks, 6, **hinge)
    loss = ox.nn.PosAtTopLoss(top_k=2, **common)(scores, ranks)
    assert loss == ox.pos_at_top_loss(scores, ranks, top_k=2, **common)
    loss = ox.cnnpor_loss(logits, scores, ranks, paired=paired, **cnnpor)
    assert loss == ox.nn.CNNPORLoss(**cnnpor)(logits, scores, ranks, paired)
    assert loss == ox.nn.CNNPORLoss(paired=paired, **cnnpor)(logits, scores, ranks)


def test_class_weights_and_the_mask_move_with_the_module():
    loss = ox.nn.CNNPORLoss(class_weight=[1, 2], paired=torch.tensor([True])).to("meta")
    assert loss.class_weight.is_meta
    assert loss.paired.is_meta
    assert list(loss.state_dict()) == ["class_weight"]
