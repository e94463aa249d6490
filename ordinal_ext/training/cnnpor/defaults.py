"""What CNNPOR's "auto" settings become for given data, and how its inputs are scaled."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ordinal_ext.settings import unless_auto
from ordinal_ext.settings.cnnpor import Settings
from ordinal_ext.training.backbones import BUILT_IN, pixel_scale
from ordinal_ext.training.cnnpor.network import OrdinalNetwork
from ordinal_ext.training.loader import Loader
from ordinal_ext.training.scaling import moments


def fit_scale(network: OrdinalNetwork, inputs: Loader, pretrained: bool) -> None:
    """Standardise columns or channels, unless the backbone brings its own normalisation."""
    if len(inputs.shape) == 1:
        network.scale.set(*moments(inputs.chunks()))
    else:
        network.scale.set(*pixel_scale(network.backbone, inputs, pretrained))


def choose_training(
    settings: Settings, network: OrdinalNetwork, inputs: Loader, ranks: Tensor
) -> dict[str, Any]:
    """`batch_size`, `per_rank`, `epochs`, `lr` and `weight_decay` for the network that learns."""
    backbone, on_table = network.architecture.backbone, len(inputs.shape) == 1
    usual = 2 ** int(np.clip(np.log2(len(inputs) / 16), 5, 9)) if on_table else 32
    batch_size = min(unless_auto(settings.batch_size, usual), len(inputs))
    steps, least_steps = math.ceil(len(inputs) / batch_size), 100
    if on_table and backbone == "mlp":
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


def _noise(network: OrdinalNetwork, table: Loader, ranks: Tensor) -> float:
    """How far a row's rank is from its nearest neighbour's, relative to that from any row's."""
    rows = torch.randperm(len(table), generator=torch.Generator().manual_seed(0))[:2000]
    x = torch.cat([network.scale(chunk) for chunk in table.chunks(rows.tolist())])
    nearest = torch.cdist(x, x).fill_diagonal_(torch.inf).argmin(1)
    sample = ranks[rows].double()
    by_chance = torch.pdist(sample[:, None]).mean()
    return float((sample - sample[nearest]).abs().mean() / by_chance) if by_chance else 1.0
