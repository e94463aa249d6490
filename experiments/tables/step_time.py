"""A CNNPOR training step against cross-entropy's, on the same batch of coffee leaves."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ordinal_ext as ox
from benchmarks import harness
from experiments import datasets, pretrained
from experiments.fine_tuning import pixels
from experiments.results import Cell, Protocol

FULL = {"image_size": datasets.PHOTO_SIZE, "repeats": 3, "rounds": 3}
TINY = {"image_size": (32, 64), "repeats": 1, "rounds": 1}

_GRADES = len(datasets.SEVERITIES)


def _step(modules: list[nn.Module], loss: Callable[[], Tensor]) -> Callable[[], None]:
    # A rate of 0 does all of the work, and every sample meets the same weights.
    optimizer = torch.optim.AdamW(nn.ModuleList(modules).parameters(), lr=0, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def _time(backbone: nn.Module, width: int, x: Tensor, ranks: Tensor, rounds: int) -> dict:
    plain, ordinal = nn.Linear(width, _GRADES), ox.nn.OrdinalHead(width, _GRADES)
    loss = ox.nn.CNNPORLoss()
    steps = {
        "cross-entropy": _step(
            [backbone, plain], lambda: F.cross_entropy(plain(backbone(x)), ranks)
        ),
        "CNNPOR": _step([backbone, ordinal], lambda: loss(*ordinal(backbone(x)), ranks)),
    }
    seconds = harness.time_side_by_side(steps, rounds)
    ratio = seconds["CNNPOR"] / seconds["cross-entropy"]
    return {name: 1e3 * taken for name, taken in seconds.items()} | {"ratio": ratio}


def _measure(part: str, seed: int, protocol: Protocol) -> dict[str, float]:
    torch.manual_seed(seed)
    leaves = datasets.coffee_photos()
    sampler = ox.RankSampler(leaves.y, batch_size=32, per_rank=2, seed=seed)
    batch = leaves[next(iter(sampler))]
    x = pretrained.normalise(pixels(batch, protocol["image_size"]))
    x = x.contiguous(memory_format=torch.channels_last)
    backbone = pretrained.resnet(num_classes=0)
    width = backbone.num_features
    if part == "head and loss alone":
        with torch.no_grad():
            x = backbone(x)
        backbone, x = nn.Identity(), x.requires_grad_()
    return _time(backbone, width, x, torch.from_numpy(batch.y), protocol["rounds"])


def cells(protocol: Protocol) -> Iterator[Cell]:
    for repeat in range(protocol["repeats"]):
        for part in ("whole step", "head and loss alone"):
            yield Cell({"part": part, "repeat": repeat}, partial(_measure, part, repeat, protocol))
