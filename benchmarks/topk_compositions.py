"""The ways to write `bag_topk_conv`, for a window of one row, with PyTorch's own ops.

Whatever depends only on the bags (a padded copy, masks, row numbers) is made ahead and never timed.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.bag_compositions import Composition, has_onednn, onednn_respond

_MOST_GATHERED = 2**27  # elements; beyond this, copying the winning rows is never the fastest way


def _respond(x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight[..., 0].T


def compositions(x: Tensor, lengths: Tensor, filters: int, k: int) -> dict[str, Composition]:
    """Each composition, for the packed bags `x`, the longest of which has at least `k` rows."""
    x, sizes = x.detach(), lengths.tolist()
    padded = pad_sequence(x.split(sizes), batch_first=True)
    places = torch.arange(padded.shape[1], device=x.device)
    beyond, starts = places >= lengths[:, None], (lengths.cumsum(0) - lengths)[:, None]
    rows = torch.where(beyond, 0, starts + places)
    ragged, filling = bool(beyond.any()), beyond[:, None, :k]

    def top(responses: Tensor) -> tuple[Tensor, Tensor]:
        """`responses` is `[B, m, L]`."""
        masked = responses.masked_fill(beyond[:, None], -torch.inf) if ragged else responses
        return masked.topk(k)

    def fill(values: Tensor) -> Tensor:
        return values.masked_fill(filling, 0) if min(sizes) < k else values

    def padded_topk(x: Tensor, weight: Tensor) -> Tensor:
        return fill(top(_respond(x, weight).mT)[0])

    def transposed_topk(x: Tensor, weight: Tensor) -> Tensor:
        return fill(top(torch.bmm(weight[..., 0].expand(len(x), -1, -1), x.mT))[0])

    def topk_by_bag(x: Tensor, weight: Tensor) -> Tensor:
        bags = (weight[..., 0] @ x.T).split(sizes, dim=1)
        tops = [bag.topk(min(k, bag.shape[1])).values for bag in bags]
        return torch.stack([F.pad(top, (0, k - top.shape[1])) for top in tops])

    @torch.no_grad()
    def winners(x: Tensor, weight: Tensor, respond: Callable) -> Tensor:
        """Rows of `x`, `[B, m, k]`, found outside the graph so that backward is sparse."""
        responses = respond(x, weight)
        if min(sizes) >= 32 * k:  # long bags repay a loop
            found = torch.stack([bag.T.topk(k).indices for bag in responses.split(sizes)])
        else:
            found = top((responses[rows] if ragged else responses.view(*rows.shape, -1)).mT)[1]
        return (found + starts[:, None]).clamp_max(len(x) - 1)

    def pick(x: Tensor, weight: Tensor, respond: Callable) -> Tensor:
        responses = respond(x, weight)
        found = winners(x, weight, lambda *_: responses).mT.flatten(0, 1)
        return fill(responses.gather(0, found).view(len(sizes), k, filters).mT)

    def gather(x: Tensor, weight: Tensor, respond: Callable) -> Tensor:
        found = winners(x, weight, respond).transpose(0, 1).flatten(1)
        values = F.embedding(found, x) @ weight
        return fill(values.view(filters, len(sizes), k).transpose(0, 1))

    ways = {
        "padded topk": Composition(padded, padded_topk),
        "padded topk, transposed": Composition(padded, transposed_topk),
        "topk by bag": Composition(x, topk_by_bag),
    }
    sparse = {"topk + pick": pick}
    if len(sizes) * filters * k * x.shape[1] <= _MOST_GATHERED:
        sparse["topk + gather"] = gather
    for name, pool in sparse.items():
        ways[name] = Composition(x, partial(pool, respond=_respond))
        if has_onednn(x):
            ways[f"{name}, oneDNN"] = Composition(x, partial(pool, respond=onednn_respond))
    return ways
