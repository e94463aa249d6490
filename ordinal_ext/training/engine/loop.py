"""The one training loop: AdamW steps, history, early stopping, checkpoints and the progress bar."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NoReturn, Protocol, TypeVar

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from ordinal_ext.training.engine.checkpoint import Checkpoint, Progress
from ordinal_ext.training.engine.world import World

Metrics = dict[str, float]
T = TypeVar("T")


class Method(Protocol):
    """A way to train. Whatever it carries from epoch to epoch is in `module`."""

    @property
    def module(self) -> nn.Module: ...

    @property
    def steps_per_epoch(self) -> int: ...

    def gradients(self, epoch: int) -> Iterator[None]:
        """Set the parameters' gradients and yield, once for each step."""

    def finish_epoch(self) -> Metrics:
        """The epoch's training figures."""


@dataclass(frozen=True)
class Validation:
    """`measure` gives the network's metrics; the epoch whose `merit` is greatest is kept."""

    measure: Callable[[], Metrics]
    merit: Callable[[Metrics], tuple[float, ...]]


@dataclass(frozen=True)
class Schedule:
    """The learning rate rises for the `warm_up` share of all steps, then falls as a cosine."""

    epochs: int
    lr: float
    weight_decay: float = 0.0
    warm_up: float = 0.0

    def rate(self, step: int, steps: int) -> float:
        rising = int(self.warm_up * steps)
        if step < rising:
            return self.lr * (step + 1) / (rising + 1)
        return self.lr * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


@dataclass(frozen=True)
class Run:
    """The circumstances of one `fit`."""

    world: World
    seed: int
    patience: int | None
    checkpoint: Checkpoint | None
    verbose: bool

    def choose(self, name: str, value: T) -> T:
        """`value`, unless the run was begun with another."""
        chosen: T = self.checkpoint.chosen.setdefault(name, value) if self.checkpoint else value
        return chosen

    @contextmanager
    def seeded(self, *stream: int) -> Iterator[None]:
        """Make a block repeatable, and leave the caller's random numbers as they were."""
        device, cudnn = self.world.device, torch.backends.cudnn
        gpus = [device.index] if device.type == "cuda" else []
        seed = int(np.random.SeedSequence(self.seed, spawn_key=stream).generate_state(1)[0])
        with ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(gpus))
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed)
                for flag, value in (("deterministic", True), ("benchmark", False)):
                    stack.callback(setattr, cudnn, flag, getattr(cudnn, flag))
                    setattr(cudnn, flag, value)
            yield

    def progress_bar(self, total: int, done: int = 0, unit: str = "step") -> "tqdm[NoReturn]":
        shown = self.verbose and self.world.rank == 0
        # `disable=None` hides the bar where standard error is not a terminal.
        return tqdm(total=total, initial=done, unit=unit, disable=None if shown else True)


def train(method: Method, schedule: Schedule, validation: Validation | None, run: Run) -> Progress:
    """Train `method.module` in place, and leave it at its best epoch, or else at its last."""
    network, steps = method.module, method.steps_per_epoch
    optimizer = _optimizer(network, schedule)
    progress = run.checkpoint.resume(network, optimizer) if run.checkpoint else Progress()
    with run.progress_bar(schedule.epochs * steps, len(progress.history) * steps) as bar:
        for epoch in range(len(progress.history), schedule.epochs):
            if run.patience and progress.best_epoch and epoch - progress.best_epoch >= run.patience:
                break
            with run.seeded(epoch, run.world.rank):
                network.train()
                for step, _ in enumerate(method.gradients(epoch), start=epoch * steps):
                    for group in optimizer.param_groups:
                        group["lr"] = schedule.rate(step, schedule.epochs * steps)
                    optimizer.step()
                    optimizer.zero_grad()
                    bar.update()
                network.eval()
                record = {"epoch": epoch + 1, **method.finish_epoch()}
                if not all(map(math.isfinite, record.values())):
                    raise ValueError(f"training diverged in epoch {epoch + 1}; lower lr")
                if validation:
                    record |= run.world.on_rank_zero(validation.measure)
            progress.history.append(record)
            if validation:
                _keep_if_best(network, validation, progress)
            if run.checkpoint:
                run.checkpoint.save(network, optimizer, progress)
            bar.set_postfix(record, refresh=False)
    if progress.best_state:
        network.load_state_dict(progress.best_state)
    network.eval()
    return progress


def _optimizer(network: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    learnt = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in learnt if p.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [p for p in learnt if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=schedule.lr, fused=True)


def _keep_if_best(network: nn.Module, validation: Validation, progress: Progress) -> None:
    history, best = progress.history, progress.best_epoch
    if best is None or validation.merit(history[-1]) > validation.merit(history[best - 1]):
        progress.best_epoch = len(history)
        progress.best_state = {
            name: tensor.to("cpu", copy=True) for name, tensor in network.state_dict().items()
        }
