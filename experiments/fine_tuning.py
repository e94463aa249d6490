"""ResNet-18 fine-tuned on photos, by CNNPOR and by cross-entropy, on equal terms."""

import math
import shutil
from typing import Any

import torch

from experiments import grading, pretrained
from experiments.baselines.loop import Schedule
from experiments.baselines.ordinal import CrossEntropy, Grader
from experiments.datasets import Examples
from ordinal_ext.data.images import Photos
from ordinal_ext.training import CNNPOR

# CNNPOR's defaults for a pretrained ResNet, spelt out so that cross-entropy need not wait for them.
_FINE_TUNING = {"batch_size": 32, "per_rank": 2, "lr": 1e-3, "weight_decay": 0.01}


def augment(photos: torch.Tensor) -> torch.Tensor:
    """As `CNNPOR` does: mirror half, and shift by up to 1/16 of each side, repeating the edge."""

    def shifted(side: int) -> torch.Tensor:
        shift = torch.randint(-(side // 16), side // 16 + 1, ())
        return (torch.arange(side) + shift).clamp(0, side - 1)

    moved = torch.empty_like(photos, memory_format=torch.channels_last)
    for photo, out in zip(photos, moved, strict=True):
        rows, columns = map(shifted, photo.shape[1:])
        out.copy_(photo[:, rows][:, :, columns.flip(0) if torch.rand(()) < 0.5 else columns])
    return moved


def pixels(photos: Examples, size: tuple[int, int]) -> torch.Tensor:
    return torch.stack(list(Photos(photos.x, size)))


class _ResNet(torch.nn.Module):
    """From 8-bit photos to features. With `amp` it trains in bfloat16, as `CNNPOR` does."""

    def __init__(self, amp: bool) -> None:
        super().__init__()
        self.network, self._amp = pretrained.resnet(num_classes=0), amp

    def forward(self, photos: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, self._amp and self.training):
            return self.network(pretrained.normalise(photos)).float()


def cnnpor(train: Examples, seed: int, **settings: Any) -> CNNPOR:
    checkpoint = pretrained.CACHE / f"fine-tuning-{len(train)}"
    settings |= {"backbone": pretrained.RESNET, "checkpoint": checkpoint, **_FINE_TUNING}
    model = grading.fit_cnnpor(train, random_state=seed, **settings)
    shutil.rmtree(checkpoint)
    return model


def cross_entropy(
    train: Examples, seed: int, image_size: tuple[int, int], epochs: int, amp: bool = False
) -> Grader:
    torch.manual_seed(seed)
    backbone, grades = _ResNet(amp), int(train.y.max()) + 1
    grader = Grader(backbone, CrossEntropy(backbone.network.num_features, grades))
    schedule = Schedule(
        epochs=epochs,
        steps_per_epoch=math.ceil(len(train) / _FINE_TUNING["batch_size"]),
        batch_size=_FINE_TUNING["batch_size"] + _FINE_TUNING["per_rank"] * grades,
        lr=_FINE_TUNING["lr"],
        weight_decay=_FINE_TUNING["weight_decay"],
    )
    return grader.fit(pixels(train, image_size).numpy(), train.y, schedule, augment)
