"""The processes that fit one model together, and their devices."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ordinal_ext import build_info
from ordinal_ext.nn._gather import all_gather_rows

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """This process's place and device. Row `i` of any shared work belongs to process `i % size`."""

    device: torch.device
    rank: int = 0
    size: int = 1
    group: "dist.ProcessGroup | None" = None

    @classmethod
    @contextmanager
    def joined(cls, device: torch.device) -> Iterator["World"]:
        """All processes of the default group, if there is one."""
        if not dist.is_available() or not dist.is_initialized() or dist.get_world_size() == 1:
            yield cls(device)
            return
        # On a machine with a GPU, a bare `init_process_group()` has no back end for the CPU.
        serves_device = f"{device.type}:" in dist.get_backend_config()
        group = dist.group.WORLD if serves_device else dist.new_group(backend="gloo")
        yield cls(device, dist.get_rank(), dist.get_world_size(), group)
        # Not reached after an error, since leaving a group can wait for its other processes.
        if not serves_device:
            dist.destroy_process_group(group)

    def owns(self, rows: Tensor) -> Tensor:
        return rows % self.size == self.rank

    def all_gather(self, own: Tensor, rows: Tensor) -> Tensor:
        """One result for each of `rows`, given the results for those that this process owns."""
        if self.group is None:
            return own
        owners = rows % self.size
        counts = owners.bincount(minlength=self.size).tolist()
        return all_gather_rows(own, counts, self.group)[owners.argsort(stable=True).argsort()]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor, group=self.group)
        return tensor

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0, self.group)

    def on_rank_zero(self, job: Callable[[], T]) -> T:
        """Run `job` in the first process. All get its result, or all raise its error."""
        if self.size == 1:
            return job()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = job()
            except (ValueError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, 0, self.group)
        result: T = outcome[0]
        if outcome[1] is not None:
            raise outcome[1]
        return result

    def all_gather_object(self, value: T) -> Sequence[T]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values


def choose_device(setting: str | torch.device) -> torch.device:
    """`"auto"` is a GPU where torch has one and the CUDA kernels were built."""
    usable = torch.cuda.is_available() and bool(build_info()["cuda"])
    if setting == "auto":
        setting = "cuda" if usable else "cpu"
    try:
        device = torch.device(setting)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {setting!r}")
    if device.type == "cpu":
        return device
    if not usable:
        raise ValueError(
            f"device={setting!r} needs a GPU that torch can see, and ordinal-ext built with "
            "ORDINAL_EXT_CUDA=on; otherwise use device='cpu'"
        )
    index = device.index
    if index is None:
        index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    if index >= torch.cuda.device_count():
        raise ValueError(f"there is no GPU cuda:{index}; torch sees {torch.cuda.device_count()}")
    return torch.device("cuda", index)
