"""CNNPOR's networks. Their tensors' names and shapes are part of the model file."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ordinal_ext.nn import OrdinalHead
from ordinal_ext.settings.cnnpor import Settings
from ordinal_ext.training.backbones import (
    BUILT_IN,
    MLP,
    LeNet,
    check_users_backbone,
    count_features,
    make_backbone,
)
from ordinal_ext.training.engine.archive import Tensors
from ordinal_ext.training.scaling import Standardise

# Released pickles look for the backbones here.
__all__ = ["MLP", "Architecture", "LeNet", "OrdinalNetwork", "build", "lay_out"]

MAX_INPUT_VALUES = 1 << 28


@dataclass(frozen=True)
class Architecture:
    """All that decides a network's shape.

    `backbone` is "mlp", "lenet", a timm name, or None for the user's module. `shape` is that of
    one input, and `features` is the width of the backbone's output.
    """

    backbone: str | None
    shape: tuple[int, ...]
    features: int
    frozen: bool

    def __post_init__(self) -> None:
        sizes = (*self.shape, self.features)
        if len(self.shape) not in (1, 3) or not all(type(n) is int and n > 0 for n in sizes):
            raise ValueError(f"no network has inputs {self.shape} and {self.features} features")
        if max(math.prod(self.shape), self.features) > MAX_INPUT_VALUES:
            raise ValueError(f"an input or its features exceed {MAX_INPUT_VALUES:,} values")


class OrdinalNetwork(nn.Module):
    """Raw inputs to `(logits, scores)`: `scale`, then `backbone`, then `head`.

    On a frozen backbone, `head` is a whole network of this kind, for the table of its features.
    """

    def __init__(self, architecture: Architecture, backbone: nn.Module, num_ranks: int) -> None:
        super().__init__()
        self.architecture = architecture
        shape, features = architecture.shape, architecture.features
        is_table = len(shape) == 1
        self.scale = (
            Standardise(*shape) if is_table else Standardise(shape[0], 1, 1, dtype=torch.float32)
        )
        self.backbone = backbone
        self.head: OrdinalHead | OrdinalNetwork = (
            OrdinalNetwork(
                Architecture("mlp", (features,), MLP.features, False),
                MLP(features).float(),
                num_ranks,
            )
            if architecture.frozen
            else OrdinalHead(features, num_ranks).float()
        )

    @property
    def users_backbone(self) -> nn.Module | None:
        return self.backbone if self.architecture.backbone is None else None

    def embed(self, x: Tensor) -> Tensor:
        x = self.scale(x)
        # Faster convolutions, but a user's module may call `view`, which needs the usual layout.
        fast = x.ndim == 4 and self.architecture.backbone is not None
        layout = torch.channels_last if fast else torch.contiguous_format
        features: Tensor = self.backbone(x.contiguous(memory_format=layout))
        return features.flatten(1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, scores = self.head(self.embed(x))
        return logits, scores


def build(
    settings: Settings, choice: str | nn.Module, shape: tuple[int, ...], num_ranks: int
) -> OrdinalNetwork:
    """A network to train."""
    backbone = make_backbone(choice, shape, settings.pretrained)
    name, frozen = choice if isinstance(choice, str) else None, bool(settings.freeze_backbone)
    architecture = Architecture(name, shape, count_features(backbone, shape), frozen)
    return OrdinalNetwork(architecture, backbone, num_ranks)


def lay_out(
    architecture: Architecture, module: nn.Module | None, num_ranks: int, tensors: Tensors
) -> OrdinalNetwork:
    """The network for stored tensors. No size that a file merely declares is allocated."""
    name, shape = architecture.backbone, architecture.shape
    check_users_backbone(module, needed=name is None)
    if len(tensors["scale.mean"]) != shape[0]:
        raise ValueError("its input shape does not fit its tensors")
    # Other backbones may have buffers that are not saved, so they must be built in earnest.
    with torch.device("meta" if name in BUILT_IN else "cpu"):
        backbone = make_backbone(str(name) if module is None else module, shape, pretrained=False)
    if name in BUILT_IN and backbone.features != architecture.features:
        raise ValueError("its number of features does not fit its backbone")
    with torch.device("meta"):
        return OrdinalNetwork(architecture, backbone, num_ranks)
