"""What each row of a bag says: from scaled, packed rows to `[rows, tasks]`."""

import torch
from torch import Tensor

from ordinal_ext.training.arrays import CHUNK_VALUES
from ordinal_ext.training.convmpt.network import BagNetwork
from ordinal_ext.training.top_pooling import count_winners


@torch.no_grad()
def shares(network: BagNetwork, x: Tensor, lengths: Tensor) -> Tensor:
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
def instance_scores(network: BagNetwork, x: Tensor, lengths: Tensor) -> Tensor:
    """The score of each row's window as a bag. A bag's last window stands for its last rows."""
    filters, width, window = network.filters.shape
    sizes = lengths.clamp(max=window).repeat_interleave(lengths)
    starts = torch.arange(len(x)).minimum(lengths.cumsum(0).repeat_interleave(lengths) - sizes)
    coef, places = network.coef.cpu().T, torch.arange(window)
    result = coef.new_empty(len(x), coef.shape[1])
    for block in torch.arange(len(x)).split(max(1, CHUNK_VALUES // max(filters, width * window))):
        rows = (starts[block, None] + places)[places < sizes[block, None]]
        values, _ = network.responses(x[rows.to(x.device)], sizes[block], k=1)
        result[block] = values[..., 0].cpu().double() @ coef
    return result
