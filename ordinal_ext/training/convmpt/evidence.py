"""What each row of a bag says about its score."""

from collections.abc import Callable

import torch
from torch import Tensor

from ordinal_ext.data import memory
from ordinal_ext.training.convmpt import tasks
from ordinal_ext.training.convmpt.calibration import Floats
from ordinal_ext.training.convmpt.network import BagNetwork
from ordinal_ext.training.convmpt.pooling import ChunkedPooling
from ordinal_ext.training.patches import Patches
from ordinal_ext.training.top_pooling import count_winners, pooling_outputs


def witnesses(pooled: ChunkedPooling) -> list[Floats]:
    return _by_row(_shares, pooled)


def instance_scores(pooled: ChunkedPooling) -> list[Floats]:
    """A photo's are laid out as its feature map."""
    scores = _by_row(_window_scores, pooled)
    if isinstance(pooled.source, Patches):
        return [each.reshape(*pooled.source.maps.shape[1:3], *each.shape[1:]) for each in scores]
    return scores


def _by_row(
    of: Callable[[BagNetwork, Tensor, Tensor], Tensor], pooled: ChunkedPooling
) -> list[Floats]:
    """`of` takes scaled, packed rows to `[rows, tasks]`."""
    result: list[Tensor] = []
    for x, lengths in pooled.bags.chunks(outputs=pooled.outputs):
        result += of(pooled.network, x, lengths).split(lengths.tolist())
    for index, values in enumerate(result):
        if not values.isfinite().all():
            raise ValueError(f"the filters overflow on {pooled.bags.name(index)}; check its values")
    return [tasks.squeeze(values.numpy()) for values in result]


@torch.no_grad()
def _shares(network: BagNetwork, x: Tensor, lengths: Tensor) -> Tensor:
    """Each filter's part of its bag's score, split among its winners as they make up its mean."""
    values, winners = network.responses(x, lengths, network.architecture.pool_top)
    count = count_winners(winners)
    parts = (values.double() / count[..., None]).cpu()
    # The highest takes the mean's rounding error, so that the shares add up to the score.
    parts[..., 0] += (values.sum(2) / count).cpu() - parts.sum(2)
    coef = network.coef.cpu().T[:, None]
    result = coef.new_zeros(len(x), coef.shape[2])
    for bag, part, won in zip(result.split(lengths.tolist()), parts, winners.cpu(), strict=True):
        bag.index_add_(0, won[won >= 0], (coef * part[..., None])[won >= 0])
    return result


@torch.no_grad()
def _window_scores(network: BagNetwork, x: Tensor, lengths: Tensor) -> Tensor:
    """The score of each row's window as a bag. A bag's last window stands for its last rows."""
    filters, width, window = network.filters.shape
    sizes = lengths.clamp(max=window).repeat_interleave(lengths)
    starts = torch.arange(len(x)).minimum(lengths.cumsum(0).repeat_interleave(lengths) - sizes)
    coef, places = network.coef.cpu().T, torch.arange(window)
    result = coef.new_empty(len(x), coef.shape[1])
    step = max(1, memory.CHUNK_VALUES // max(pooling_outputs(filters, 1), width * window))
    for block in torch.arange(len(x)).split(step):
        rows = (starts[block, None] + places)[places < sizes[block, None]]
        values, _ = network.responses(x[rows.to(x.device)], sizes[block], k=1)
        result[block] = values[..., 0].cpu().double() @ coef
    return result
