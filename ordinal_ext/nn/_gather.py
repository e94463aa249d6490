"""Lets a loss see the rows of every process."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class SharedGroup:
    """Holds a process group for a module, although a group can be neither copied nor pickled.

    Copies share the group. A pickle keeps only whether it was the default group, which is the one
    that a later program can find again.
    """

    def __init__(self, group: "dist.ProcessGroup | None", is_default: bool) -> None:
        self._group, self._is_default = group, is_default

    @classmethod
    def of(cls, group: "dist.ProcessGroup") -> "SharedGroup":
        if not (dist.is_available() and isinstance(group, dist.ProcessGroup)):
            raise TypeError(
                f"process_group must be a group that this process belongs to, but is {group!r}"
            )
        return cls(group, group is dist.group.WORLD)

    def find(self) -> "dist.ProcessGroup | None":
        return dist.group.WORLD if self._is_default else self._group

    def require(self) -> "dist.ProcessGroup":
        group = self.find()
        if group is not None:
            return group
        cause = (
            "uses the default process group, which is not initialised"
            if self._is_default
            else "was pickled with a process group that cannot be restored"
        )
        raise RuntimeError(f"this loss {cause}: set its process_group to a group, or to None")

    def __deepcopy__(self, memo: dict[int, Any]) -> "SharedGroup":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedGroup, (None, self._is_default)


def gather_rows(tensors: Sequence[Tensor], group: "dist.ProcessGroup") -> list[Tensor]:
    """Concatenate each tensor over the processes, in their order, with two collectives in all.

    The tensors share one shape, `[N]` or `[N, T]`, where N may differ between processes and may be
    0. Gradients reach this process's rows alone, multiplied by the number of processes: DDP's
    average of them is then the gradient of the whole batch.
    """
    # Integers travel as the bits of a float64, so that one buffer holds everything exactly.
    packed = torch.stack(
        [x.double() if x.is_floating_point() else x.long().view(torch.float64) for x in tensors],
        dim=-1,
    )
    rows, _ = _gather(packed, group.group_name)
    return [
        column.to(x.dtype) if x.is_floating_point() else column.detach().view(torch.int64)
        for x, column in zip(tensors, rows.unbind(-1), strict=True)
    ]


# An op, so that a compiled graph can hold the exchange, whose result's size it cannot know.
@torch.library.custom_op("ordinal_ext::gather_rows", mutates_args=())
def _gather(rows: Tensor, group_name: str) -> tuple[Tensor, Tensor]:
    """Every process's rows, and the positions of this process's among them."""
    group = _find_group(group_name)
    shape = torch.tensor([len(rows), rows.shape[1:-1].numel()], device=rows.device)
    counts, tasks = torch.stack(_all_gather(shape, group)).T.tolist()
    if len(set(tasks)) > 1:
        raise ValueError(f"scores must have as many tasks in every process, but has {tasks}")
    positions = torch.arange(len(rows), device=rows.device) + sum(counts[: group.rank()])
    return all_gather_rows(rows, counts, group), positions


def all_gather_rows(rows: Tensor, counts: Sequence[int], group: "dist.ProcessGroup") -> Tensor:
    """Every process's rows, concatenated, given how many each has."""
    padded = rows.new_zeros(max(*counts, 1), *rows.shape[1:])
    padded[: len(rows)] = rows
    shards = zip(_all_gather(padded, group), counts, strict=True)
    return torch.cat([shard[:count] for shard, count in shards])


def _find_group(name: Any) -> "dist.ProcessGroup":
    from ordinal_ext.ops import _internals

    return _internals.find_group(name)


def _all_gather(tensor: Tensor, group: "dist.ProcessGroup") -> list[Tensor]:
    shards = [torch.empty_like(tensor) for _ in range(group.size())]
    dist.all_gather(shards, tensor, group=group)
    return shards


def _fake(rows: Tensor, group_name: str) -> tuple[Tensor, Tensor]:
    total = torch.library.get_ctx().new_dynamic_size()
    return rows.new_empty(total, *rows.shape[1:]), rows.new_empty(rows.shape[0], dtype=torch.int64)


def _setup_context(ctx: Any, inputs: tuple[Tensor, str], output: tuple[Tensor, Tensor]) -> None:
    ctx.processes = _find_group(inputs[1]).size()
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, gradient: Tensor, _: Tensor | None) -> tuple[Tensor, None]:
    return gradient.index_select(0, *ctx.saved_tensors) * ctx.processes, None


_gather.register_fake(_fake)
_gather.register_autograd(_backward, setup_context=_setup_context)
