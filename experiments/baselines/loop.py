"""The one training loop of every baseline that learns by gradient descent."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import torch


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps_per_epoch: int
    batch_size: int
    lr: float
    weight_decay: float

    def share_of_peak(self, step: int) -> float:
        """The learning rate rises for a quarter of the steps, then falls as a cosine."""
        steps = self.epochs * self.steps_per_epoch
        rising = steps // 4
        if step < rising:
            return (step + 1) / (rising + 1)
        return (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


def _batches(size: int, batch_size: int) -> Iterator[torch.Tensor]:
    """Full batches from one shuffle of the rows after another."""
    waiting = torch.empty(0, dtype=torch.int64)
    while True:
        if len(waiting) < batch_size:
            waiting = torch.cat([waiting, torch.randperm(size)])
        batch, waiting = waiting[:batch_size], waiting[batch_size:]
        yield batch


def descend(
    network: torch.nn.Module,
    batch_loss: Callable[[torch.Tensor], torch.Tensor],
    size: int,
    schedule: Schedule,
) -> list[float]:
    """Train with AdamW on a one-cycle schedule, as `CNNPOR` does; return each epoch's mean loss.

    `batch_loss` takes indices into the `size` training examples.
    """
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1]},
        {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(
        groups, schedule.lr, weight_decay=schedule.weight_decay, fused=True
    )
    cycle = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule.share_of_peak)
    steps = schedule.steps_per_epoch
    batches = _batches(size, min(size, schedule.batch_size))
    network.train()
    losses = []
    for _ in range(schedule.epochs):
        total = 0.0
        for rows in islice(batches, steps):
            loss = batch_loss(rows)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            cycle.step()
            total += loss.item()
        losses.append(total / steps)
    network.eval()
    return losses
