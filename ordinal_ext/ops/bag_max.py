"""The convolutions that pool each bag as they go: to its highest response, or its k highest."""

from typing import TYPE_CHECKING, Literal, TypedDict, overload

from torch import Tensor

from ordinal_ext.ops._bags.pooling import check_k, pool_bags
from ordinal_ext.ops._bags.tracing import unscriptable

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Options(TypedDict, total=False):
    lengths: Tensor | None
    offsets: Tensor | None
    mask: Tensor | None
    batch: Tensor | None
    num_bags: int | None
    padding: int
    activation: str | None
    allow_tf32: bool | None


@overload
def bag_max_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    return_indices: Literal[False] = False,
    **options: "Unpack[_Options]",
) -> Tensor: ...
@overload
def bag_max_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    return_indices: Literal[True],
    **options: "Unpack[_Options]",
) -> tuple[Tensor, Tensor]: ...
@unscriptable
def bag_max_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    mask: Tensor | None = None,
    batch: Tensor | None = None,
    num_bags: int | None = None,
    padding: int = 0,
    activation: str | None = None,
    return_indices: bool = False,
    allow_tf32: bool | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """For each bag and filter, `activation(max over windows of (filter · window) + bias)`.

    Windows run over a bag's own rows, in order; a bag shorter than the window is padded with zeros
    at its end. The lowest index wins a tie, and the first NaN beats all. An empty bag gives 0.

    Args:
        x: Packed `[N, d]`, with `lengths`, `offsets` or `batch`; padded `[B, L, d]`, with `lengths`
            or `mask`, or all full; or a jagged nested tensor.
        weight: `[m, d]`, or `[m, d, w]` for a window of w rows, as in `Conv1d`.
        bias: `[m]`.
        lengths: `[B]`, int32 or int64.
        offsets: `[B + 1]`, int32 or int64, from 0 to N.
        mask: `[B, L]`, bool or integer. Bag b is `x[b][mask[b] != 0]`.
        batch: `[N]`, integers in any order. Bag b is `x[batch == b]`.
        num_bags: B, with `batch`. The default, `batch.max() + 1`, waits for the device.
        padding: Zero rows added at both ends of each bag, unless it is empty. Indices count them.
        activation: `None`, `"relu"`, `"tanh"` or `"sigmoid"`.
        return_indices: Also return the first row of each winning window, or -1 for an empty bag.
            It is a row of `x[b]` with `mask`, of `x` with `batch`, and otherwise of its bag.
        allow_tf32: Let a GPU multiply float32 in TF32. `None` follows
            `torch.set_float32_matmul_precision`.

    Returns:
        The values `[B, m]`, or those and the int64 indices `[B, m]`.
    """
    layout = lengths, offsets, mask, batch, num_bags
    return pool_bags(x, weight, bias, layout, None, padding, activation, return_indices, allow_tf32)


@overload
def bag_topk_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    k: int,
    return_indices: Literal[False] = False,
    **options: "Unpack[_Options]",
) -> Tensor: ...
@overload
def bag_topk_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    k: int,
    return_indices: Literal[True],
    **options: "Unpack[_Options]",
) -> tuple[Tensor, Tensor]: ...
@unscriptable
def bag_topk_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    k: int,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    mask: Tensor | None = None,
    batch: Tensor | None = None,
    num_bags: int | None = None,
    padding: int = 0,
    activation: str | None = None,
    return_indices: bool = False,
    allow_tf32: bool | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Each filter's `k` highest responses in each bag, highest first. `k` is 1 to 64.

    Among ties the lowest index comes first, and NaN is highest. A bag with fewer than `k` windows
    is filled up with 0, index -1 and no gradient. The other arguments are `bag_max_conv`'s.

    Returns:
        The values `[B, m, k]`, or those and the int64 indices `[B, m, k]`.
    """
    layout, k = (lengths, offsets, mask, batch, num_bags), check_k(k)
    return pool_bags(x, weight, bias, layout, k, padding, activation, return_indices, allow_tf32)
