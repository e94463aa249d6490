"""The modules and exported programs that are stored, with their inputs. Never change either."""

import numpy as np
import torch
from torch import nn

import ordinal_ext as ox

FEATURES, GRADES = 6, 4


def rows(count=20):
    """Features, and grades of which one is ignored."""
    random = np.random.RandomState(count)
    x, ranks = random.normal(size=(count, FEATURES)), random.randint(GRADES, size=count)
    ranks[1] = -100
    return torch.tensor(x, dtype=torch.float32), torch.tensor(ranks)


def packed(count=20):
    return rows(count)[0], torch.tensor([3, 0, 1, *[4] * (count // 4 - 1)])


def padded(count=20):
    x = rows(count)[0].view(-1, 4, FEATURES)
    return x, (torch.arange(len(x)) * 3 + 4) % 5


def hinge(x, ranks):
    return ox.adjacent_rank_hinge(x[:, 0], ranks, GRADES, margin=0.5)


def cnnpor(x, ranks):
    return ox.cnnpor_loss(x[:, :GRADES], x[:, -1], ranks)


def paired_cnnpor(x, ranks):
    options = {"class_weight": torch.arange(1.0, GRADES + 1), "paired": x[:, -2] > 0}
    return ox.cnnpor_loss(x[:, :GRADES], x[:, -1], ranks, C=0.5, pairs="aligned", **options)


def pos_at_top(x, ranks):
    return ox.pos_at_top_loss(x[:, 0], ranks, top_k=2)


def weighted_cnnpor(x, ranks):
    return ox.cnnpor_loss(x[:, :GRADES], x[:, -1], ranks, sample_weight=1 + ranks.clamp(min=0) / 2)


def filters():
    return (torch.arange(5.0 * FEATURES * 2) * 7 % 11 - 5).view(5, FEATURES, 2) / 8


def inside(lengths):
    return torch.arange(4) < lengths[:, None]


def by_batch(x, ranks):
    return ox.bag_max_conv(x, filters(), batch=ranks.clamp(min=0), num_bags=GRADES)


def top_of_mask(x, lengths):
    return ox.bag_topk_conv(x, filters(), k=2, mask=inside(lengths).flip(1), activation="relu")


def in_batch_maxsim(x, lengths):
    mask = inside(lengths)
    return ox.maxsim(x[:2].tanh(), x, query_mask=mask[:2], document_mask=mask)


def own_maxsim(x, lengths):
    return ox.maxsim(x.tanh(), torch.stack([x, x.cos()], 1), query_mask=inside(lengths))


class Loss(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.linear, self.loss = nn.Linear(FEATURES, FEATURES), loss

    def forward(self, x, ranks):
        return self.loss(self.linear(x), ranks)


class Pooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.conv = nn.Linear(FEATURES, FEATURES), nn.Conv1d(FEATURES, 5, 2)

    def forward(self, x, lengths):
        x, weight, bias = self.linear(x), self.conv.weight, self.conv.bias
        offsets = nn.functional.pad(lengths.cumsum(0), (1, 0))
        plain, indices = ox.bag_max_conv(x, weight[:, :, 0], offsets=offsets, return_indices=True)
        return (
            plain + indices + ox.bag_max_conv(x, weight, bias, lengths=lengths, activation="tanh")
        )


def bag_layer():
    return ox.nn.BagMaxConv(FEATURES, 5, window=3, padding=1, activation="sigmoid")


def top_layer():
    return ox.nn.BagTopKConv(FEATURES, 5, k=2, window=2, activation="tanh")


PROGRAMS = {
    "0.1.0": {
        "adjacent_rank_hinge": (lambda: Loss(hinge), rows),
        "cnnpor_loss": (lambda: Loss(cnnpor), rows),
        "cnnpor_loss-paired": (lambda: Loss(paired_cnnpor), rows),
        "pos_at_top_loss": (lambda: Loss(pos_at_top), rows),
        "bag_max_conv": (Pooling, packed),
        "BagMaxConv-padded": (bag_layer, padded),
    },
    "0.2.0": {
        "adjacent_rank_hinge": (lambda: Loss(hinge), rows),
        "cnnpor_loss": (lambda: Loss(cnnpor), rows),
        "cnnpor_loss-weighted": (lambda: Loss(weighted_cnnpor), rows),
        "pos_at_top_loss": (lambda: Loss(pos_at_top), rows),
        "bag_max_conv": (Pooling, packed),
        "bag_max_conv-batch": (lambda: Loss(by_batch), rows),
        "bag_topk_conv-mask": (lambda: Loss(top_of_mask), padded),
        "BagTopKConv": (top_layer, packed),
        "maxsim": (lambda: Loss(in_batch_maxsim), padded),
        "maxsim-candidates": (lambda: Loss(own_maxsim), padded),
    },
}


def scores_and_ranks():
    x, ranks = rows()
    return x[:, 0], ranks


def logits_scores_and_ranks():
    x, ranks = rows()
    return x[:, :GRADES], x[:, -1], ranks


MODULES = {
    "0.1.0": {
        "BagMaxConv": (bag_layer, packed),
        "BagMaxConv-from_conv1d": (
            lambda: ox.nn.BagMaxConv.from_conv1d(nn.Conv1d(FEATURES, 5, 2, bias=False)),
            padded,
        ),
        "OrdinalHead": (lambda: ox.nn.OrdinalHead(FEATURES, GRADES), lambda: rows()[:1]),
        "AdjacentRankHingeLoss": (
            lambda: ox.nn.AdjacentRankHingeLoss(GRADES, margin=0.5, pairs="aligned"),
            scores_and_ranks,
        ),
        "CNNPORLoss": (ox.nn.CNNPORLoss, logits_scores_and_ranks),
        "CNNPORLoss-paired": (
            lambda: ox.nn.CNNPORLoss(
                C=2.0, class_weight=[1, 2, 3, 4], paired=torch.arange(20) >= 8
            ),
            logits_scores_and_ranks,
        ),
        "PosAtTopLoss": (lambda: ox.nn.PosAtTopLoss(top_k=2, reduction="sum"), scores_and_ranks),
    },
    "0.2.0": {
        "BagMaxConv": (bag_layer, packed),
        "BagTopKConv": (top_layer, padded),
        "OrdinalHead": (lambda: ox.nn.OrdinalHead(FEATURES, GRADES), lambda: rows()[:1]),
        "AdjacentRankHingeLoss": (lambda: ox.nn.AdjacentRankHingeLoss(GRADES), scores_and_ranks),
        "CNNPORLoss": (
            lambda: ox.nn.CNNPORLoss(class_weight=[1, 2, 3, 4]),
            logits_scores_and_ranks,
        ),
        "PosAtTopLoss": (lambda: ox.nn.PosAtTopLoss(top_k=2), scores_and_ranks),
    },
}


def sampler():
    made = ox.RankSampler(rows()[1], batch_size=6, per_rank=2, seed=3)
    made.set_epoch(2)
    return made


def batches(sampler):
    return {"batches": list(sampler), "paired": sampler.paired}


def descend(module, inputs):
    """The outputs before each of three steps of SGD, on the parameters and the real inputs."""
    learnt = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    optimizer = torch.optim.SGD([*learnt, *module.parameters()], lr=0.1)
    seen = []
    for _ in range(3):
        output = module(*inputs)
        seen.append(torch.column_stack(output) if isinstance(output, tuple) else output)
        optimizer.zero_grad()
        seen[-1].square().log1p().sum().backward()
        optimizer.step()
    return seen
