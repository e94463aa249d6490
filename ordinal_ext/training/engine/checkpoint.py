"""The whole state of a run after an epoch, kept so that it can go on from there."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from ordinal_ext.data.atomic import remove_drafts
from ordinal_ext.training.engine import archive, migrate
from ordinal_ext.training.engine.archive import Header, Tensors
from ordinal_ext.training.engine.world import World

FILE_NAME = "checkpoint.safetensors"


@dataclass
class Progress:
    """What a run has to show: a record per epoch, and its best epoch on validation data."""

    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int | None = None
    best_state: Tensors = field(default_factory=dict)


class Checkpoint:
    """One file in `folder`, used by the first process alone.

    `identity` holds the settings and a digest of the data: a file made for any other is refused.
    `chosen` holds what the run decided for itself, so that it goes on as it began. Random numbers
    and the learning rate depend only on `seed` and the epoch, and need no state.
    """

    def __init__(
        self, folder: str | os.PathLike[str], identity: Header, seed: int, world: World
    ) -> None:
        self._path, self._identity, self._world = Path(folder) / FILE_NAME, identity, world
        self._saved = world.on_rank_zero(self._read)
        self.seed = seed
        self.chosen: Header = {}
        if self._saved is not None:
            header = self._saved[0]
            self.seed, self.chosen = header["seed"], header["chosen"]
            self._identity = identity | header["identity"]

    def resume(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
        if self._saved is None:
            return Progress()
        (header, tensors), self._saved = self._saved, None
        with self._file_errors():
            network.load_state_dict(_within(tensors, "network"))
            state = optimizer.state_dict()
            for name, tensor in _within(tensors, "optimizer").items():
                parameter, moment = name.split("/")
                state["state"].setdefault(int(parameter), {})[moment] = tensor
            optimizer.load_state_dict(state)
            return Progress(header["history"], header["best_epoch"], _within(tensors, "best"))

    def save(
        self, network: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress
    ) -> None:
        tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in progress.best_state.items()}
        for parameter, moments in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{parameter}/{name}": value for name, value in moments.items()}
        header = {
            "kind": "checkpoint",
            "identity": self._identity,
            "seed": self.seed,
            "chosen": self.chosen,
            "history": progress.history,
            "best_epoch": progress.best_epoch,
        }
        self._world.on_rank_zero(lambda: archive.write(self._path, header, tensors))

    def _read(self) -> tuple[Header, Tensors] | None:
        with self._file_errors():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            remove_drafts(self._path.parent)
            if not self._path.exists():
                return None
            header, tensors = archive.read(self._path)
            migrate.upgrade_checkpoint(header, tensors)
            theirs = self._identity | header["identity"]
            chosen = theirs | header["chosen"]
            ours = self._identity.items()
            if changed := [
                name for name, value in ours if value not in (theirs[name], chosen[name])
            ]:
                names = [name for name in changed if name not in ("data", "groups")]
                what = f"settings: {', '.join(names)}" if names else changed[-1]
                raise ValueError(f"it comes from a run with other {what}")
            return header, tensors

    def _file_errors(self) -> AbstractContextManager[None]:
        return archive.file_errors(self._path, "checkpoint", "delete it or choose another folder")


def _within(tensors: Tensors, group: str) -> Tensors:
    # Cloned, since a tensor that came from another process may be aligned differently.
    return {
        name.removeprefix(f"{group}/"): tensor.clone()
        for name, tensor in tensors.items()
        if name.startswith(f"{group}/")
    }
