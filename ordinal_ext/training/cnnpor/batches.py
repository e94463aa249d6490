"""Algorithm 1's training step."""

import warnings
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from ordinal_ext.data.datasets import Dataset
from ordinal_ext.nn import CNNPORLoss
from ordinal_ext.sampler import RankSampler
from ordinal_ext.settings.cnnpor import Settings
from ordinal_ext.training.cnnpor.network import Network
from ordinal_ext.training.cnnpor.targets import Targets
from ordinal_ext.training.engine.loop import Metrics, Run

Forward = Callable[[Callable[[], Tensor]], tuple[Tensor, Tensor]]


class RankedBatches:
    """Descend the CNNPOR loss on the sampler's batches, of which each process takes a share.

    The batches are drawn from `rows`, or from all.
    """

    def __init__(
        self,
        settings: Settings,
        chosen: Mapping[str, int],
        network: Network,
        inputs: Dataset,
        targets: Targets,
        run: Run,
        *,
        augment: bool,
        rows: Tensor | None = None,
    ) -> None:
        world, batch_size, per_rank = run.world, chosen["batch_size"], chosen["per_rank"]
        self._rows = torch.arange(len(inputs)) if rows is None else rows
        ranks, class_weight = targets.ranks[self._rows], targets.class_weight
        sampler = RankSampler(
            ranks, batch_size=batch_size, per_rank=per_rank, seed=run.seed, num_replicas=1, rank=0
        )
        if len(sampler.paired) < world.size:
            raise ValueError(f"{world.size} processes need a batch_size of at least {world.size}")
        if settings.C and not per_rank:
            _warn_of_few_pairs(ranks, batch_size)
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
        self._inputs, self._targets, self._sampler, self._world = inputs, targets, sampler, world
        self._share = slice(world.rank, None, world.size)
        self._paired = sampler.paired[self._share].to(world.device) if settings.paired else None
        self._augment, self._amp = augment, bool(settings.amp)
        self._sums = torch.zeros(2, dtype=torch.float64, device=world.device)

    def gradients(self, epoch: int) -> Iterator[None]:
        device, forward = self._world.device, self._replicated()
        self._sampler.set_epoch(epoch)
        batches = [self._rows[batch[self._share]] for batch in self._sampler]
        transform = flip_and_shift if self._augment else nn.Identity()
        embeddings = self.module.deferred_embeddings(self._inputs, batches, transform)
        self._sums.zero_()
        for rows, embed in zip(batches, embeddings, strict=True):
            # Within an outer autocast block, the cache of cast weights would outlive the step.
            with torch.autocast(device.type, torch.bfloat16, self._amp, cache_enabled=False):
                loss, right = self._loss_and_hits(*forward(embed), rows)
            loss.backward()
            self._sums += torch.stack([loss.detach(), right])
            yield

    def finish_epoch(self) -> Metrics:
        world = self._world
        # Batch normalisation has seen other rows in each process.
        world.broadcast(self.module.buffers())
        loss, right = (world.all_reduce(self._sums) / self.steps_per_epoch).tolist()
        return {"loss": loss / world.size, "accuracy": right / len(self._sampler.paired)}

    def _forward(self, embed: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        logits, scores = self.module.head(embed())
        return logits, scores

    def _loss_and_hits(self, logits: Tensor, scores: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's loss, and the number of its rows that were graded rightly."""
        ranks, weights = self._targets.ranks[rows].to(logits.device), self._targets.sample_weight
        weights = None if weights is None else weights[rows].float().to(logits.device)
        loss = self._loss(logits, scores, ranks, paired=self._paired, sample_weight=weights)
        return loss, (logits.argmax(1) == ranks).sum()

    def _replicated(self) -> Forward:
        if self._world.size == 1:
            return self._forward
        # DDP regroups its sums after its first step. Wrapping afresh in each epoch gives a resumed
        # epoch the same order of sums, and so the same bits.
        users_own = self.module.users_backbone is not None
        step = _Step(self.module, self._forward)
        return DistributedDataParallel(
            step, process_group=self._world.group, find_unused_parameters=users_own
        )


class _Step(nn.Module):
    """DDP watches only a module's `forward`, and training calls another of its methods."""

    def __init__(self, network: Network, forward: Forward) -> None:
        super().__init__()
        self.network, self.forward = network, forward


def _warn_of_few_pairs(ranks: Tensor, batch_size: int) -> None:
    shares = ranks.bincount().double() / len(ranks)
    adjacent = F.pad(shares[1:], (0, 1)) + F.pad(shares[:-1], (1, 0))
    paired = float(shares @ (1 - (1 - adjacent) ** (batch_size - 1)))
    if paired < 0.5:
        warnings.warn(
            f"with {len(shares)} grades, batch_size={batch_size} and per_rank=0, only {paired:.0%} "
            "of the rows meet a row of an adjacent grade, so the hinge has few pairs or none; "
            "set per_rank to 1 or more, or raise batch_size",
            stacklevel=2,
        )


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
