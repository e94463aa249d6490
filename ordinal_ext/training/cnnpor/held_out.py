"""The calibrated recipe's training: each member leaves rows out, and is calibrated on them."""

import copy
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ordinal_ext.data.datasets import Dataset
from ordinal_ext.settings.cnnpor import Settings
from ordinal_ext.training.cnnpor.batches import RankedBatches
from ordinal_ext.training.cnnpor.calibration import fit_blend
from ordinal_ext.training.cnnpor.ensemble import BlendedHead
from ordinal_ext.training.cnnpor.network import Network
from ordinal_ext.training.cnnpor.targets import Targets
from ordinal_ext.training.engine.loop import Metrics, Run

# More held-out rows, or probabilities of them, would slow each epoch and tell little more.
_MOST_ROWS, _MOST_PROBABILITIES = 3000, 60_000


def leave_out(ranks: Tensor, groups: Tensor | None, members: int, seed: int) -> Tensor:
    """For each row, the member that leaves it out, or -1. Each member sees every grade.

    Several members share the rows out as folds. A lone one leaves out a tenth, or up to a fifth for
    the sake of having 200. Whole groups are dealt, in the order of their mean grade.
    """
    count, num_ranks = len(ranks), int(ranks.max()) + 1
    period = members if members > 1 else min(max(count // 200, 5), 10)
    most = int(np.clip(_MOST_PROBABILITIES // num_ranks, 500, _MOST_ROWS))
    period, first_turn = max(period, count * members // most), 0
    if groups is None:
        groups = torch.arange(count)
    else:
        period = min(period, max(int(groups.max()) + 1, members))
        first_turn = (period - members) // 2  # or few groups would hold out only the lowest grades
    mean_ranks = groups.bincount(ranks.double()) / groups.bincount()
    shuffled = torch.randperm(len(mean_ranks), generator=torch.Generator().manual_seed(seed))
    by_grade = shuffled[mean_ranks[shuffled].argsort(stable=True)]
    dealt = (torch.arange(len(by_grade)) - first_turn) % period
    turns = torch.empty_like(by_grade).index_put_((by_grade,), dealt)[groups]
    for member in range(members):
        unseen = ranks[turns != member].bincount(minlength=num_ranks) == 0
        turns[torch.isin(groups, groups[unseen[ranks]])] = members
    return turns.where(turns < members, -1)


class HeldOutBatches(RankedBatches):
    """Trains all heads of every member, and fits their blend after each epoch."""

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
    ) -> None:
        self._head = head = cast(BlendedHead, network.head)
        self._left_out_by = leave_out(targets.ranks, targets.groups, head.members, run.seed)
        self.held_out = (self._left_out_by >= 0).nonzero()[:, 0]
        # `[members, rows]`. Members share their batches, and the loss ignores a row of weight 0.
        self._weights = (self._left_out_by != torch.arange(head.members)[:, None]).float()
        rows = self._weights.any(0).nonzero()[:, 0]
        if targets.sample_weight is not None:
            self._weights *= targets.sample_weight
        head.start_from(targets.ranks.bincount(targets.weights))
        super().__init__(
            settings, chosen, network, inputs, targets, run, augment=augment, rows=rows
        )
        self._link_loss = copy.copy(self._loss)
        self._link_loss.C = 0.0
        if self._paired is not None:
            self._paired = self._paired.repeat(head.members)

    def finish_epoch(self) -> Metrics:
        metrics = super().finish_epoch()
        blend, loss = self._world.on_rank_zero(self._fit_blend)
        self._head.blend.copy_(blend)
        return metrics | {"held_out_loss": loss}

    def held_out_probabilities(self) -> Tensor:
        """`[len(held_out), ranks]`, each row's from the member that has not seen it."""
        return self._head.mix(self._held_out_logits()).cpu().double().softmax(1)

    def _fit_blend(self) -> tuple[Tensor, float]:
        prior, rows = self._head.log_prior.cpu(), self.held_out
        logits = self._held_out_logits().cpu() - prior
        ranks, weights = self._targets.ranks[rows], self._targets.weights[rows]
        return fit_blend(logits, prior, ranks, weights, self._targets.count_groups(rows))

    @torch.no_grad()
    def _held_out_logits(self) -> Tensor:
        device, done = self._world.device, 0
        parts = [torch.empty(len(self._head.blend), 0, len(self._head.log_prior), device=device)]
        for batch in self._inputs.chunks(self.held_out, self.module.outputs):
            logits, _ = self._head.head_logits(self.module.embed(*(x.to(device) for x in batch)))
            places = torch.arange(logits.shape[2])
            parts.append(logits[:, self._left_out_by[self.held_out[done + places]], places])
            done += len(places)
        return torch.cat(parts, 1)

    def _forward(self, embed: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        return self._head.head_logits(embed())

    def _loss_and_hits(self, logits: Tensor, scores: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """One loss spans the members, so the hinge also gives their scores a common scale."""
        device, members = logits.device, self._head.members
        (free, *links), scores = logits.flatten(1, 2), scores.flatten()
        ranks = self._targets.ranks[rows].repeat(members).to(device)
        weights = self._weights[:, rows].flatten().to(device)
        loss = self._loss(free, scores, ranks, self._paired, weights)
        for linked in links:
            loss = loss + self._link_loss(linked, scores.detach(), ranks, self._paired, weights)
        return loss, (free.argmax(1) == ranks).sum() / members
