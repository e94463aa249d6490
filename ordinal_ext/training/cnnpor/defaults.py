"""What CNNPOR's "auto" settings become for given data, and how its inputs are scaled."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ordinal_ext.data.bags import Bags
from ordinal_ext.settings import unless_auto
from ordinal_ext.settings.cnnpor import Settings
from ordinal_ext.training.arrays import CHUNK_VALUES
from ordinal_ext.training.backbones import BUILT_IN, pixel_scale
from ordinal_ext.training.cnnpor.bags import BagLoader, BagMLP
from ordinal_ext.training.cnnpor.network import Network
from ordinal_ext.training.loader import Loader
from ordinal_ext.training.packing import common_scale
from ordinal_ext.training.scaling import moments, robust_moments

PATCH_TOP = 4


def fit_scale(network: Network, inputs: Loader | Bags, pretrained: bool) -> None:
    """Standardise columns or channels, unless the backbone brings its own normalisation."""
    if isinstance(inputs, Bags):
        network.scale.set(*common_scale(inputs))
    elif len(inputs.shape) > 1:
        network.scale.set(*pixel_scale(network.backbone, inputs, pretrained))
    elif network.architecture.members > 1:
        rows = _sample(len(inputs), max(100, CHUNK_VALUES // inputs.shape[0]))
        sample = torch.cat(list(inputs.chunks(rows)))
        network.scale.set(*robust_moments(sample, moments(inputs.chunks())[1]))
    else:
        network.scale.set(*moments(inputs.chunks()))


@torch.no_grad()
def fit_pooled_scale(layer: BagMLP, bags: BagLoader) -> None:
    """Standardise the bags' summaries, and the features that the filters give at the start."""
    layer.summary_scale.set(*moments(summary for _, _, summary in bags.chunks()))
    sample = bags.chunks(_sample(len(bags), 256))
    mean, deviation = moments(layer.pool(x, lengths) for x, lengths, _ in sample)
    layer.pooled_scale.set(mean, deviation.where(deviation > 0, 1.0))


def choose_training(
    settings: Settings, network: Network, inputs: Loader | BagLoader, ranks: Tensor
) -> dict[str, Any]:
    """`batch_size`, `per_rank`, `epochs`, `lr` and `weight_decay` for the network that learns."""
    backbone, on_table = network.architecture.backbone, len(network.architecture.shape) == 1
    usual = 2 ** int(np.clip(np.log2(len(inputs) / 16), 5, 9)) if on_table else 32
    batch_size = min(unless_auto(settings.batch_size, usual), len(inputs))
    steps, least_steps = math.ceil(len(inputs) / batch_size), 100
    if isinstance(inputs, BagLoader):
        epochs, lr, weight_decay = np.clip(2000 // steps, 8, 20), 3e-3, 0.5
    elif on_table and backbone == "mlp":
        # Noisy grades need a strong pull towards simple functions; clean ones are hurt by it.
        pull = np.clip(8 * _noise(network, inputs, ranks) ** 2, 0.1, 4) * min(1, 20 / steps)
        epochs, lr, weight_decay = np.clip(4000 // steps, 12, 40), 6e-3, float(f"{pull:.2g}")
    elif backbone is not None and backbone not in BUILT_IN and settings.pretrained:
        # Transformers and other networks without batch normalisation forget at the higher rate.
        robust = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
        least_steps = 40
        epochs, lr, weight_decay = 8, 1e-3 if robust else 1e-4, 0.01
    else:
        epochs, lr, weight_decay = np.clip(4000 // steps, 8, 30), 3e-3 if on_table else 1e-3, 0.05
    per_rank = max(1, batch_size // max(16, 2 * (int(ranks.max()) + 1)))
    return {
        "batch_size": batch_size,
        "per_rank": unless_auto(settings.per_rank, per_rank),
        "epochs": unless_auto(settings.epochs, max(int(epochs), math.ceil(least_steps / steps))),
        "lr": unless_auto(settings.lr, lr),
        "weight_decay": unless_auto(settings.weight_decay, weight_decay),
    }


def _noise(network: Network, table: Loader, ranks: Tensor) -> float:
    """How far a row's rank is from its nearest neighbour's, relative to that from any row's."""
    rows = _sample(len(table), 2000)
    x = torch.cat([network.scale(chunk) for chunk in table.chunks(rows)])
    nearest = torch.cdist(x, x).fill_diagonal_(torch.inf).argmin(1)
    sample = ranks[rows].double()
    by_chance = torch.pdist(sample[:, None]).mean()
    return float((sample - sample[nearest]).abs().mean() / by_chance) if by_chance else 1.0


def _sample(count: int, most: int) -> list[int]:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:most].tolist()
