"""Photos as bags: each place of a frozen backbone's feature map is a row."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ordinal_ext.data import memory
from ordinal_ext.data.bags import Bags
from ordinal_ext.data.datasets import Dataset, Images, Progress
from ordinal_ext.training import backbones
from ordinal_ext.training.engine.world import World
from ordinal_ext.training.scaling import Standardise


class Patches(Bags):
    """The bags of feature maps `[photos, height, width, features]`, read line by line."""

    def __init__(self, maps: Tensor) -> None:
        super().__init__(maps.flatten(1, 2).numpy())
        self.maps = maps
        self.mapped = maps.nbytes > memory.RESIDENT_BYTES


class PatchEncoder(nn.Module):
    """Raw images to feature maps `[N, height, width, features]`. It learns nothing.

    `choice` is a timm name, cut off after `stage`, or a user's module, which is copied.
    """

    def __init__(
        self,
        choice: str | nn.Module,
        shape: tuple[int, ...],
        stage: int | None,
        pretrained: bool,
        final_norm: bool = True,
    ) -> None:
        super().__init__()
        self.name = choice if isinstance(choice, str) else None
        self.scale = Standardise(shape[0], 1, 1, dtype=torch.float32)
        self.backbone, self.stage = backbones.make_mapper(
            choice, shape, stage, pretrained, final_norm
        )
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "PatchEncoder":
        return super().train(False)

    def forward(self, x: Tensor) -> Tensor:
        # Faster convolutions, but a user's module may call `view`, which needs the usual layout.
        layout = torch.contiguous_format if self.name is None else torch.channels_last
        with backbones.failures(x.shape[1:]):
            output = self.backbone(self.scale(x).contiguous(memory_format=layout))
        maps = output[-1] if isinstance(output, list) else output  # as timm's `features_only` gives
        if not isinstance(maps, Tensor) or maps.ndim != 4 or maps.shape[0] != x.shape[0]:
            raise ValueError(
                "the backbone must return a feature map, [photos, features, height, width]; "
                "leave out its pooling and its head"
            )
        channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        return maps if channels_last else maps.permute(0, 2, 3, 1)

    def encode(
        self, photos: Dataset, world: World, progress: Progress = lambda count: None
    ) -> Patches:
        """Run the backbone once on each photo. Each process runs its share, and all get all."""
        home = self.scale.mean.device
        try:
            self.to(world.device)
            blank = Images(torch.zeros(1, *photos.shape, dtype=torch.uint8).numpy(), photos.shape)
            none = blank.apply(self, world.device)[:0]
            blocks = self._blocks(photos, none, world, progress)
            return Patches(memory.concatenate(blocks, (len(photos), *none.shape[1:])))
        finally:
            self.to(home)

    def _blocks(
        self, photos: Dataset, none: Tensor, world: World, progress: Progress
    ) -> Iterator[Tensor]:
        indices = torch.arange(len(photos))
        step = len(photos.split(indices, outputs=math.prod(none.shape[1:]))[0])
        for block in indices.split(step * world.size):
            own = photos.take(block[world.owns(block)])
            maps = own.apply(self, world.device) if len(own) else none
            yield maps if world.size == 1 else world.all_gather(maps.to(world.device), block)
            progress(len(block))
