"""Every differentiable function and module of the package, behind one interface."""

import pytest
import torch
from torch import nn

import ordinal_ext as ox

FEATURES, GRADES = 6, 4


class Subject(nn.Module):
    """A linear layer, and then `call(module, features, integers)`."""

    def __init__(self, call, module=None):
        super().__init__()
        self.linear = nn.Linear(FEATURES, FEATURES)
        self.call, self.module = call, module

    def forward(self, x, integers):
        return self.call(self.module, self.linear(x), integers)


def hinge(_, x, ranks):
    return ox.adjacent_rank_hinge(x[:, 0], ranks, GRADES, margin=0.5)


def cnnpor(_, x, ranks):
    return ox.cnnpor_loss(x[:, :GRADES], x[:, -1], ranks)


def paired_cnnpor(_, x, ranks):
    weight, paired = torch.arange(1.0, GRADES + 1, device=x.device), x[:, -2] > 0
    return ox.cnnpor_loss(
        x[:, :GRADES], x[:, -1], ranks, C=0.5, pairs="aligned", class_weight=weight, paired=paired
    )


def pos_at_top(_, x, ranks):
    return ox.pos_at_top_loss(x[:, 0], ranks, reduction="sum")


def packed_bags(conv, x, lengths):
    return ox.bag_max_conv(x, conv.weight, conv.bias, lengths=lengths, activation="tanh")


def offset_bags(conv, x, lengths):
    offsets = nn.functional.pad(lengths.cumsum(0), (1, 0))
    return ox.bag_max_conv(x, conv.weight[:, :, 0], offsets=offsets, return_indices=True)[0]


def bag_module(layer, x, lengths):
    return layer(x, lengths)


def padded_bag_module(layer, x, lengths):
    return layer(x.expand(lengths.shape[0], -1, -1), lengths)


def with_holes(x, lengths):
    """All rows for each bag, and a mask that has left padding and holes."""
    rows = torch.arange(x.shape[0], device=x.device)
    return x.expand(lengths.shape[0], -1, -1), (rows >= lengths[:, None]) & (rows % 3 > 0)


def masked_bags(conv, x, lengths):
    x, mask = with_holes(x, lengths)
    values, indices = ox.bag_max_conv(x, conv.weight, conv.bias, mask=mask, return_indices=True)
    return values * (indices % 2 + 1)


def batch_module(layer, x, lengths):
    batch = (torch.arange(x.shape[0], device=x.device) + lengths[0]) % lengths.shape[0]
    values, indices = layer(x, batch=batch, num_bags=lengths.shape[0], return_indices=True)
    return values * (indices % 2 + 1)


def pairs_and_candidates(_, x, lengths):
    documents, mask = with_holes(x, lengths)
    queries = documents[:, :3] * lengths[:, None, None] / 8
    pairs = ox.maxsim(queries, documents, query_mask=mask[:, :3], document_mask=mask)
    own = ox.maxsim(queries, torch.stack([documents, -documents], 1))
    ids = torch.stack([lengths % 2, lengths * 0 - 1, lengths * 0], 1)
    reranked = ox.maxsim(queries, x, document_lengths=lengths, candidates=ids).clamp(min=-9)
    offsets = nn.functional.pad(lengths.cumsum(0), (1, 0))
    return torch.cat([pairs, own, reranked, ox.maxsim(queries, x, document_offsets=offsets)], 1)


def score_module(loss, x, ranks):
    return loss(x[:, 0], ranks)


def task_module(loss, x, ranks):
    return loss(x[:, :GRADES], ranks[:, None] == torch.arange(GRADES, device=x.device))


def head_and_loss(modules, x, ranks):
    return modules[1](*modules[0](x), ranks)


def conv():
    return ox.nn.BagMaxConv(FEATURES, 5, window=3, padding=1, activation="sigmoid")


def head():
    loss = ox.nn.CNNPORLoss(C=2.0, class_weight=[1, 2, 3, 4])
    return nn.ModuleList([ox.nn.OrdinalHead(FEATURES, GRADES), loss])


LOSSES = {
    "adjacent_rank_hinge": lambda: Subject(hinge),
    "cnnpor_loss": lambda: Subject(cnnpor),
    "cnnpor_loss-paired": lambda: Subject(paired_cnnpor),
    "pos_at_top_loss": lambda: Subject(pos_at_top),
    "AdjacentRankHingeLoss": lambda: Subject(score_module, ox.nn.AdjacentRankHingeLoss(GRADES)),
    "OrdinalHead-CNNPORLoss": lambda: Subject(head_and_loss, head()),
    "PosAtTopLoss-tasks": lambda: Subject(task_module, ox.nn.PosAtTopLoss(top_k=9)),
}
BAGS = {
    "bag_max_conv-lengths": lambda: Subject(packed_bags, conv()),
    "bag_max_conv-offsets": lambda: Subject(offset_bags, conv()),
    "BagMaxConv-packed": lambda: Subject(bag_module, conv()),
    "BagMaxConv-padded": lambda: Subject(padded_bag_module, conv()),
    "bag_max_conv-mask": lambda: Subject(masked_bags, conv()),
    "BagTopKConv-batch": lambda: Subject(batch_module, ox.nn.BagTopKConv(FEATURES, 5, k=4)),
    "maxsim": lambda: Subject(pairs_and_candidates),
}
every_subject = pytest.mark.parametrize("name", [*LOSSES, *BAGS])


def build(name, device="cpu"):
    torch.manual_seed(0)
    return (LOSSES | BAGS)[name]().to(device)


def batch(name, device="cpu", rows=23, seed=0):
    """Features, with ranks for a loss or with the lengths of bags. Their number follows `rows`."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rows, FEATURES, generator=generator)
    if name in LOSSES:
        integers = torch.randint(GRADES, (rows,), generator=generator)
    else:
        bags = rows // 3
        integers = torch.randint(bags, (rows,), generator=generator).bincount(minlength=bags)
    return x.to(device), integers.to(device)


def objective(output):
    return output.float().square().log1p().sum()


def step(model, *inputs, forward=None):
    """The output, and the gradients of the model's parameters by name."""
    output = (model if forward is None else forward)(*inputs)
    return {"output": output.detach()} | gradients(objective(output), model)


def gradients(loss, model, **options):
    names, parameters = zip(*model.named_parameters(), strict=True)
    values = torch.autograd.grad(loss, parameters, materialize_grads=True, **options)
    return dict(zip(names, values, strict=True))


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
