"""`bag_pool` and its gradient under `vmap`, in one call for all samples.

Samples that share their bags become more filters. Otherwise they become more bags, and each sample
is a group with its own filters.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ordinal_ext.ops._autograd import Dims, Outputs


def forward(
    pool: Callable[..., Outputs], samples: int, dims: Dims, *inputs: Any
) -> tuple[Outputs, Dims]:
    x, weight, bias, offsets, lengths, order = stack(samples, dims, inputs[:6])
    padding, activation, top, groups, *flags = inputs[6:]
    if groups == 1 and _shared(dims[0], *dims[3:6]):
        values, indices, table = pool(inputs[0], _merge(weight), _merge(bias), *inputs[3:])
        return (_split(values, samples, 1), _split(indices, samples, 1), table), (1, 1, None)

    if groups == 1 and _shared(*dims[1:3]):
        weight, bias = inputs[1:3]
    else:
        weight, bias, groups = _merge(weight), _merge(bias), samples * groups
    starts = _starts(x, x.device)
    layout = *_merge_bags(x, offsets, lengths), _merge_order(order, starts)
    values, indices, table = pool(
        _merge(x), weight, bias, *layout, padding, activation, top, groups, *flags
    )
    firsts, lengths = _split(table[:, :-1], samples, 1)
    firsts = torch.cat([firsts, starts[1:]], 1) - starts[:-1]
    table = torch.stack([firsts, torch.nn.functional.pad(lengths, (0, 1))], 1)
    return (_split(values, samples), _split(indices, samples), table), (0, 0, 0)


def backward(
    differentiate: Callable[..., Outputs], samples: int, dims: Dims, *inputs: Any
) -> tuple[Outputs, Dims]:
    *winners, x, weight, table, order = stack(samples, dims, inputs[:7])
    padding, activation, groups, *wanted = inputs[7:]
    if groups == 1 and _shared(dims[3], *dims[5:7]) and not wanted[0]:
        winners = [None if each is None else each.transpose(0, 1).flatten(1, 2) for each in winners]
        gradients = differentiate(*winners, inputs[3], _merge(weight), *inputs[5:])
    else:
        if groups == 1 and _shared(dims[4]) and not any(wanted[1:]):
            weight = inputs[4]
        else:
            weight, groups = _merge(weight), samples * groups
        starts = _starts(x, x.device)
        table = torch.stack([_join(table[:, 0] + starts[:-1]), _join(table[:, 1])])
        saved = *map(_merge, winners), _merge(x), weight, table, _merge_order(order, starts)
        gradients = differentiate(*saved, padding, activation, groups, *wanted)
    return tuple(_split(gradient, samples) for gradient in gradients), (0, 0, 0)


def _shared(*dims: int | None) -> bool:
    return all(dim is None for dim in dims)


def stack(samples: int, dims: Dims, tensors: Sequence[Tensor | None]) -> list[Any]:
    """Views whose first dimension is the samples."""
    return [
        x if x is None else x.expand(samples, *x.shape) if dim is None else x.movedim(dim, 0)
        for x, dim in zip(tensors, dims, strict=False)
    ]


def _merge(stacked: Tensor | None) -> Tensor | None:
    return None if stacked is None else stacked.flatten(0, 1)


def _split(merged: Tensor, samples: int, dim: int = 0) -> Tensor:
    return torch.unflatten(merged, dim, (samples, merged.shape[dim] // samples))


def _starts(x: Tensor, device: torch.device) -> Tensor:
    """A column of each sample's first row among the rows of all, and then their number."""
    rows = x.shape[1] if x.dim() == 3 else x.shape[1] * x.shape[2]
    return rows * torch.arange(x.shape[0] + 1, device=device)[:, None]


def _join(offsets: Tensor) -> Tensor:
    """The samples' offsets end to end. Each one's last entry gives way to the next one's first."""
    return torch.cat([offsets[:, :-1].flatten(), offsets[-1, -1:]])


def _merge_order(order: Tensor | None, starts: Tensor) -> Tensor | None:
    """A packed order counts all rows, and a padded one those of its own bag."""
    return _merge(order + starts[:-1] if order is not None and order.dim() == 2 else order)


def _merge_bags(
    x: Tensor, offsets: Tensor | None, lengths: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """The offsets and lengths of all samples. Those that do not cover their sample become -1.

    The kernel checks only the whole, in which one sample's error could cancel another's.
    """
    if offsets is None:
        if lengths is not None and x.dim() == 3:
            lengths = lengths.where(lengths.sum(1, keepdim=True) == x.shape[1], -1)
        return None, _merge(lengths)
    shifted = offsets + _starts(x, offsets.device)[:-1]
    if lengths is None:
        shifted = shifted.where((offsets[:, :1] == 0) & (offsets[:, -1:] == x.shape[1]), -1)
    return _join(shifted), _merge(lengths)
