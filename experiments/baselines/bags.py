"""Other ways to score bags: ConvMPT's network under another loss, and linear models on means."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ordinal_ext as ox
from experiments.baselines.loop import Schedule, descend

BatchLoss = Callable[[Tensor, Tensor], Tensor]


def one_against_rest(labels: np.ndarray) -> Tensor:
    """Targets `[n, tasks]`, as `ConvMPT` has them: two classes make one task."""
    targets = F.one_hot(torch.from_numpy(labels))
    return targets[:, 1:] if targets.shape[1] == 2 else targets


class Scale:
    """Centres each feature and divides all by one RMS, as `ConvMPT` does."""

    def __init__(self, rows: np.ndarray) -> None:
        self._mean, self._rms = rows.mean(0), np.sqrt(rows.var(0).mean())

    def __call__(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy((rows - self._mean) / self._rms)


def logistic_loss(targets: Tensor) -> BatchLoss:
    return lambda scores, rows: F.binary_cross_entropy_with_logits(scores, targets[rows].float())


def partial_auc_loss(targets: Tensor) -> BatchLoss:
    """LibAUC's one-way partial AUC (KL-DRO), at the end of its range that is nearest the top."""
    from libauc.losses import MultiLabelpAUCLoss

    size, tasks = targets.shape
    loss = MultiLabelpAUCLoss("1w", tasks, "cpu", data_len=size, Lambda=0.1)

    def batch_loss(scores: Tensor, rows: Tensor) -> Tensor:
        with_positives = targets[rows].any(0).nonzero()[:, 0]
        return loss(scores.sigmoid(), targets[rows], rows, with_positives)

    return batch_loss


class BagNetwork:
    """`ConvMPT`'s filters and linear scorer, trained in minibatches on any loss."""

    def __init__(
        self,
        bags: Sequence[np.ndarray],
        labels: np.ndarray,
        loss: Callable[[Tensor], BatchLoss],
        *,
        window: int,
        epochs: int,
        lr: float = 0.01,
        weight_decay: float = 0.1,
        filters: int = 128,
    ) -> None:
        targets = one_against_rest(labels)
        self._scale = Scale(np.concatenate(bags))
        self._conv = ox.nn.BagMaxConv(bags[0].shape[1], filters, window=window, activation="relu")
        self._scorer = nn.Linear(filters, targets.shape[1])
        scaled = [self._scale(bag) for bag in bags]
        batch_loss = loss(targets)
        # A small set gets smaller batches, so that an epoch is never just a step or two.
        batch_size = min(128, max(16, len(bags) // 8))
        descend(
            nn.ModuleList([self._conv, self._scorer]),
            lambda rows: batch_loss(self._scores([scaled[row] for row in rows.tolist()]), rows),
            len(bags),
            Schedule(epochs, math.ceil(len(bags) / batch_size), batch_size, lr, weight_decay),
        )

    def _scores(self, bags: list[Tensor]) -> Tensor:
        lengths = torch.tensor([len(bag) for bag in bags])
        return self._scorer(self._conv(torch.cat(bags), lengths))

    @torch.no_grad()
    def decision_function(self, bags: Sequence[np.ndarray]) -> np.ndarray:
        return self._scores([self._scale(bag) for bag in bags]).numpy()


class AttentionNetwork:
    """ABMIL (Ilse, Tomczak and Welling, 2018) with gated attention, for two classes.

    The bags must have one length.
    """

    def __init__(
        self,
        bags: Sequence[np.ndarray],
        labels: np.ndarray,
        *,
        epochs: int,
        lr: float,
        weight_decay: float = 0.1,
        batch_size: int = 16,
    ) -> None:
        rows = np.stack(bags)
        self._scale = Scale(rows.reshape(-1, rows.shape[2]))
        self._layers = nn.ModuleList(
            [
                nn.Linear(rows.shape[2], 128),
                nn.Linear(128, 128),
                nn.Linear(64, 1),
                nn.Linear(128, 1),
            ]
        )
        scaled, batch_loss = self._scale(rows), logistic_loss(one_against_rest(labels))
        descend(
            self._layers,
            lambda batch: batch_loss(self._scores(scaled[batch]), batch),
            len(bags),
            Schedule(epochs, math.ceil(len(bags) / batch_size), batch_size, lr, weight_decay),
        )

    def _scores(self, x: Tensor) -> Tensor:
        embed, hide, attend, score = self._layers
        embedded = embed(x).relu()
        hidden, gate = hide(embedded).chunk(2, dim=2)
        attention = attend(hidden.tanh() * gate.sigmoid()).softmax(1)
        return score((attention.mT @ embedded)[:, 0])

    @torch.no_grad()
    def decision_function(self, bags: Sequence[np.ndarray]) -> np.ndarray:
        return torch.cat([self._scores(self._scale(bag)[None]) for bag in bags]).numpy()


class PooledLinear:
    """One of the scorers of `linear` on each bag's mean row."""

    def __init__(
        self,
        bags: Sequence[np.ndarray],
        labels: np.ndarray,
        solve: Callable[[Tensor, Tensor, float], Tensor],
        *,
        C: float,
    ) -> None:
        means = _means(bags)
        self._scale = Scale(means)
        self._weights = solve(self._scale(means), one_against_rest(labels), C)

    def decision_function(self, bags: Sequence[np.ndarray]) -> np.ndarray:
        return (self._scale(_means(bags)) @ self._weights).numpy()


def _means(bags: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([bag.mean(0) for bag in bags])
