"""Algorithm 1's training step."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from ordinal_ext.nn import CNNPORLoss
from ordinal_ext.sampler import RankSampler
from ordinal_ext.settings.cnnpor import Settings
from ordinal_ext.training.cnnpor.network import OrdinalNetwork
from ordinal_ext.training.engine.loop import Metrics, Run
from ordinal_ext.training.loader import Loader


class RankedBatches:
    """Descend the CNNPOR loss on the sampler's batches, of which each process takes a share."""

    def __init__(
        self,
        settings: Settings,
        chosen: Mapping[str, int],
        network: OrdinalNetwork,
        inputs: Loader,
        ranks: Tensor,
        class_weight: Tensor,
        run: Run,
        *,
        augment: bool,
    ) -> None:
        world, batch_size, per_rank = run.world, chosen["batch_size"], chosen["per_rank"]
        sampler = RankSampler(
            ranks, batch_size=batch_size, per_rank=per_rank, seed=run.seed, num_replicas=1, rank=0
        )
        if len(sampler.paired) < world.size:
            raise ValueError(f"{world.size} processes need a batch_size of at least {world.size}")
        if not settings.paired:
            # Undo the shift which the `per_rank` extra rows give the grades' odds.
            at_random = batch_size * ranks.bincount().double() / len(ranks)
            class_weight = class_weight * (at_random / (at_random + per_rank))
        self._loss = CNNPORLoss(
            C=float(settings.C),
            margin=float(settings.margin),
            pairs=settings.pairs,
            reduction=settings.reduction,
            class_weight=class_weight.float(),
            process_group=world.group,
        ).to(world.device)
        self.module, self.steps_per_epoch = network.to(world.device), len(sampler)
        self._inputs, self._ranks, self._sampler, self._world = inputs, ranks, sampler, world
        self._share = slice(world.rank, None, world.size)
        self._paired = sampler.paired[self._share].to(world.device) if settings.paired else None
        self._augment, self._amp = augment, bool(settings.amp)
        self._sums = torch.zeros(2, dtype=torch.float64, device=world.device)

    def gradients(self, epoch: int) -> Iterator[None]:
        device, network = self._world.device, self._replicated()
        self._sampler.set_epoch(epoch)
        batches = [batch[self._share] for batch in self._sampler]
        self._sums.zero_()
        for rows, x in zip(batches, self._inputs.batches(batches), strict=True):
            x = (flip_and_shift(x) if self._augment else x).to(device)
            ranks = self._ranks[rows].to(device)
            # Within an outer autocast block, the cache of cast weights would outlive the step.
            with torch.autocast(device.type, torch.bfloat16, self._amp, cache_enabled=False):
                logits, scores = network(x)
                loss = self._loss(logits, scores, ranks, paired=self._paired)
            loss.backward()
            self._sums += torch.stack([loss.detach(), (logits.argmax(1) == ranks).sum()])
            yield

    def finish_epoch(self) -> Metrics:
        world = self._world
        # Batch normalisation has seen other rows in each process.
        world.broadcast(self.module.buffers())
        loss, right = (world.all_reduce(self._sums) / self.steps_per_epoch).tolist()
        return {"loss": loss / world.size, "accuracy": right / len(self._sampler.paired)}

    def _replicated(self) -> nn.Module:
        if self._world.size == 1:
            return self.module
        # DDP regroups its sums after its first step. Wrapping afresh in each epoch gives a resumed
        # epoch the same order of sums, and so the same bits.
        users_own = self.module.users_backbone is not None
        return DistributedDataParallel(self.module, find_unused_parameters=users_own)


def flip_and_shift(images: Tensor) -> Tensor:
    """Mirror half of the images and move each by up to 1/16. Colour and size may be the grade."""
    count, _, height, width = images.shape
    down, across = height // 16, width // 16
    padded = F.pad(images, (across, across, down, down), mode="replicate")
    tops = torch.randint(2 * down + 1, (count,)).tolist()
    lefts = torch.randint(2 * across + 1, (count,)).tolist()
    mirrors = torch.randint(2, (count,)).tolist()
    crops = (
        image[:, top : top + height, left : left + width]
        for image, top, left in zip(padded, tops, lefts, strict=True)
    )
    return torch.stack([c.flip(2) if flip else c for c, flip in zip(crops, mirrors, strict=True)])
