"""Turns `mask`, `batch` and jagged tensors into what the kernels follow, with no copy of x.

The kernels read a bag through `order`, a permutation of the rows in which each bag is one run.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ordinal_ext.ops._arguments import check_integer, check_tensor
from ordinal_ext.ops._bags import tracing
from ordinal_ext.ops._modes import is_tracing
from ordinal_ext.ops._registry import declare

# The arguments lengths, offsets, mask, batch and num_bags.
Layout = tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None, int | None]


def resolve(
    x: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    mask: Tensor | None,
    batch: Tensor | None,
    num_bags: int | None,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """The x, offsets, lengths and order that the native op takes."""
    given = one_of(lengths=lengths, offsets=offsets, mask=mask, batch=batch)
    if num_bags is not None and batch is None:
        raise ValueError(f"num_bags is {num_bags}, but it goes only with batch")
    if isinstance(x, Tensor) and x.is_nested:
        return *unpack_jagged("x", x, given), None

    check_tensor("x", x)
    order = None
    if mask is not None:
        _check_rank("mask", x, 3, "a padded x, [bags, rows, features]")
        check_mask("mask", mask, "x", x)
        order, lengths = tracing.mask_rows(mask) if tracing.to_onnx() else _mask_rows(mask)
    elif batch is not None:
        _check_rank("batch", x, 2, "a packed x, [rows, features]")
        _check_one_for_each_row("batch", batch, "x", x)
        order, offsets = _batch_rows(batch, _count_bags(batch, num_bags))
    return x, offsets, lengths, order


def one_of(**layouts: Tensor | None) -> str | None:
    """The name of the only one that is given, if any is."""
    given = None
    for name, value in layouts.items():
        if value is not None:
            if given:
                raise ValueError(f"pass {given} or {name}, not both")
            check_tensor(given := name, value)
    return given


def rows_at(positions: Tensor, order: Tensor, offsets: Tensor | None) -> Tensor:
    """The rows of x at `positions` `[B, ...]` within their bags. A position of -1 stays -1."""
    rows, places = F.pad(order, (1, 0), value=-1), positions.flatten(1) + 1
    if offsets is None:
        return rows.gather(1, places).view_as(positions)
    return rows[torch.where(places > 0, places + offsets[:-1, None], 0)].view_as(positions)


def check_mask(name: str, mask: Tensor, rows_name: str, rows: Tensor) -> None:
    check_tensor(name, mask)
    _check_one_for_each_row(name, mask, rows_name, rows)
    if mask.is_floating_point() or mask.is_complex():
        raise TypeError(
            f"{name} is {mask.dtype}, but must be a bool or integer mask of the rows to keep. "
            f"Pass `{name} != 0` if it holds ones and zeros, or `{name} == 0` if it is additive"
        )


def check_integers(name: str, value: Tensor) -> None:
    if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise TypeError(f"{name} must have an integer dtype, but is {value.dtype}")


def _check_one_for_each_row(name: str, value: Tensor, rows_name: str, rows: Tensor) -> None:
    if not is_tracing() and value.shape != rows.shape[:-1]:
        raise ValueError(
            f"{name} has the shape {list(value.shape)}, but {rows_name}, of shape "
            f"{list(rows.shape)}, needs {list(rows.shape[:-1])}: one entry for each row"
        )
    if value.device != rows.device:
        raise ValueError(f"{name} is on {value.device}, but {rows_name} is on {rows.device}")


def _check_rank(name: str, x: Tensor, rank: int, wanted: str) -> None:
    if x.dim() != rank:
        raise ValueError(f"{name} goes with {wanted}, but x has the shape {list(x.shape)}")


def _count_bags(batch: Tensor, num_bags: Any) -> Any:
    check_integers("batch", batch)
    if isinstance(num_bags, torch.SymInt):  # which `int` would fix at its example's value
        return num_bags
    if num_bags is not None:
        return check_integer("num_bags", num_bags)
    if batch.is_meta or tracing.hides_values(batch):
        raise ValueError(
            "batch needs num_bags under compile, export, tracing, vmap and graph capture, and on "
            "meta tensors: the default, batch.max() + 1, cannot be read there"
        )
    return max(int(batch.long().max()) + 1, 0) if batch.numel() else 0


def unpack_jagged(name: str, x: Any, given: str | None) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, offsets and lengths. `given` names another layout, if one was passed."""
    if given:
        raise ValueError(f"{name} is a nested tensor, which has its own lengths, so drop {given}")
    if x.layout != torch.jagged:
        raise TypeError(f"a nested {name} must have the layout torch.jagged, but has {x.layout}")
    values = x.values()
    if x.dim() != 3 or x.shape[2] != values.shape[1]:  # a ragged size equals no number
        raise ValueError(
            f"a nested {name} must be [bags, ragged rows, features], but is {list(x.shape)}"
        )
    # With lengths as well, the offsets need not cover every row.
    offsets, lengths = x.offsets(), x.lengths()
    return values, offsets, offsets.diff() if lengths is None else lengths


def _register(name: str, second_shape: Any) -> Any:
    op, _ = declare(name)

    def fake(rows: Tensor, *options: int) -> tuple[Tensor, Tensor]:
        order = rows.new_empty(rows.shape, dtype=torch.int64)
        return order, order.new_empty((*rows.shape[:-1], *second_shape(*options)))

    def vmap(_: Any, dims: tuple[int, ...], rows: Tensor, *options: int) -> Any:
        return op(rows.movedim(dims[0], 0), *options), (0, 0)

    torch.library.register_fake(op, fake)
    torch.library.register_vmap(op, vmap)
    return op


_mask_rows = _register("mask_rows", lambda: ())
_batch_rows = _register("batch_rows", lambda num_bags: (num_bags + 1,))
