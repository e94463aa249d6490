"""ConvMPT's network. Its tensors' names and shapes are part of the model file."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ordinal_ext.settings import one_of
from ordinal_ext.settings.convmpt import ACTIVATION, POOL_TOP
from ordinal_ext.training.backbones import check_users_backbone
from ordinal_ext.training.patches import PatchEncoder
from ordinal_ext.training.scaling import Standardise
from ordinal_ext.training.top_pooling import count_winners, top_responses


@dataclass(frozen=True)
class Architecture:
    """What the shapes of the tensors do not tell."""

    activation: Any
    pool_top: int = 1
    positive: str = "last"  # which of two sorted classes is ranked on top
    backbone: str | None = None  # for photos: a timm name, or None for the user's module
    stage: int | None = None
    final_norm: bool = False  # whether a transformer's patches pass its last norm

    def __post_init__(self) -> None:
        ACTIVATION.check("activation", self.activation)
        POOL_TOP.check("pool_top", self.pool_top)
        one_of("first", "last").check("positive", self.positive)


class BagNetwork(nn.Module):
    """The paper's W as `filters`, and each task's u as a row of `coef` and its θ in `threshold`.

    A model of photos also has the `encoder` that makes their rows.
    """

    threshold: Tensor
    encoder: PatchEncoder

    def __init__(
        self, architecture: Architecture, width: int, filters: int, window: int, tasks: int
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.scale = Standardise(width)
        self.filters = nn.Parameter(torch.zeros(filters, width, window, dtype=torch.float32))
        self.coef = nn.Parameter(torch.zeros(tasks, filters, dtype=torch.float64))
        self.register_buffer("threshold", torch.zeros(tasks, dtype=torch.float64))

    @property
    def users_backbone(self) -> nn.Module | None:
        own = hasattr(self, "encoder") and self.architecture.backbone is None
        return self.encoder.backbone if own else None

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Scaled, packed rows to each bag's pooled features, and the rows that respond most."""
        values, winners = self.responses(x, lengths, self.architecture.pool_top)
        return values.sum(2) / count_winners(winners), winners[..., 0]

    def responses(self, x: Tensor, lengths: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """`[B, m, k]`: each filter's highest responses, and their rows."""
        with torch.autocast(x.device.type, enabled=False):
            activation = self.architecture.activation
            return top_responses(x, self.filters, k=k, lengths=lengths, activation=activation)


def lay_out(
    architecture: Architecture,
    module: nn.Module | None,
    input_shape: tuple[int, ...],
    tasks: int,
    filters_shape: torch.Size,
) -> BagNetwork:
    """The network for stored tensors. No size that a file merely declares is allocated."""
    name, takes_photos = architecture.backbone, len(input_shape) == 3
    check_users_backbone(module, needed=takes_photos and name is None)
    filters, width, window = filters_shape
    with torch.device("meta"):
        network = BagNetwork(
            architecture, width if takes_photos else input_shape[0], filters, window, tasks
        )
    if takes_photos:
        choice = str(name) if module is None else module
        network.encoder = PatchEncoder(
            choice, input_shape, architecture.stage, False, architecture.final_norm
        )
    return network
