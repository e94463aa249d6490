"""ConvMPT's network. Its tensors' names and shapes are part of the model file."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ordinal_ext import bag_max_conv
from ordinal_ext.training.scaling import Standardise


@dataclass(frozen=True)
class Architecture:
    """What the shapes of the tensors do not tell."""

    activation: Any


class BagNetwork(nn.Module):
    """The paper's W as `filters`, and each task's u as a row of `coef` and its θ in `threshold`."""

    threshold: Tensor
    users_backbone = None

    def __init__(self, width: int, filters: int, window: int, tasks: int, activation: Any) -> None:
        super().__init__()
        self.activation = activation
        self.scale = Standardise(width)
        self.filters = nn.Parameter(torch.zeros(filters, width, window, dtype=torch.float32))
        self.coef = nn.Parameter(torch.zeros(tasks, filters, dtype=torch.float64))
        self.register_buffer("threshold", torch.zeros(tasks, dtype=torch.float64))

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.activation)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Scaled, packed rows to each bag's pooled features and their winning rows."""
        with torch.autocast(x.device.type, enabled=False):
            return bag_max_conv(
                x, self.filters, lengths=lengths, activation=self.activation, return_indices=True
            )
