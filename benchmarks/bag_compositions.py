"""The ways to write `bag_max_conv` with PyTorch's own ops.

Whatever depends only on the bags (a padded copy, masks, segment ids) is made ahead and never timed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


@dataclass(frozen=True)
class Composition:
    x: Tensor  # the bags, in the layout that `pool` wants
    pool: Callable[[Tensor, Tensor], Tensor]  # (x, weight [m, d, k]) -> [B, m]


def _windows(x: Tensor, window: int) -> Tensor:
    """`[..., rows, d]` as overlapping rows of `window * d` values, with no copy."""
    return x if window == 1 else x.flatten(-2).unfold(-1, window * x.shape[-1], x.shape[-1])


def _filters(weight: Tensor) -> Tensor:
    return weight.mT.flatten(1)


def _respond(x: Tensor, weight: Tensor) -> Tensor:
    return _windows(x, weight.shape[2]) @ _filters(weight).T


def has_onednn(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def onednn_respond(x: Tensor, weight: Tensor) -> Tensor:
    """`_respond` as a channels-last convolution. MKL, behind `@`, is slow on AMD's AVX-512."""
    image, kernels = x[None, :, None].permute(0, 3, 1, 2), weight[..., None]
    responses = torch.mkldnn_convolution(image, kernels, None, (0, 0), (1, 1), (1, 1), 1)
    return responses.permute(0, 2, 3, 1).flatten(0, 2)


def _has_product(x: Tensor) -> bool:
    """Without the processor's help, a product in half precision is far slower than in float32."""
    if not x.is_cpu or x.itemsize > 2:
        return True
    onednn, brain = torch.ops.mkldnn, x.dtype == torch.bfloat16
    return onednn._is_mkldnn_bf16_supported() if brain else onednn._is_mkldnn_fp16_supported()


def bare_products(x: Tensor, weight: Tensor) -> dict[str, Callable[[], Tensor]]:
    """The responses alone, with no maximum and no gradient. `torch.mm` has a ready buffer."""
    if not _has_product(x):
        x, weight = x.float(), weight.float()
    windows, filters = _windows(x, weight.shape[2]).contiguous(), _filters(weight).T
    responses = x.new_empty(len(windows), len(weight))
    found = {"bare torch.mm": partial(torch.mm, windows, filters, out=responses)}
    if has_onednn(x):
        found["bare oneDNN product"] = partial(onednn_respond, x, weight)
    return found


def compositions(
    x: Tensor, lengths: Tensor, window: int, *, compiled: bool = False
) -> dict[str, Composition]:
    """Each composition, for the packed bags `x`, none of which is empty."""
    if compiled:
        torch.compiler.reset()
    found = _compositions(x, lengths, window, compiled) if _has_product(x) else {}
    if x.is_cpu and x.itemsize == 2:
        for name, way in _compositions(x.float(), lengths, window, compiled).items():
            pool = partial(_in_float32, way.pool)
            found[f"{name}, float32"] = Composition(way.x.to(x.dtype), pool)
    return found


def _in_float32(pool: Callable[[Tensor, Tensor], Tensor], x: Tensor, weight: Tensor) -> Tensor:
    return pool(x.float(), weight.float()).to(x.dtype)


def _compositions(
    x: Tensor, lengths: Tensor, window: int, compiled: bool
) -> dict[str, Composition]:
    bags = [
        F.pad(bag, (0, 0, 0, max(window - len(bag), 0)))
        for bag in x.detach().split(lengths.tolist())
    ]
    packed, padded = torch.cat(bags), pad_sequence(bags, batch_first=True)
    rows = lengths.to(x.device).clamp_min(window)
    counts = rows - window + 1
    starts, offsets = rows.cumsum(0) - rows, counts.cumsum(0) - counts
    spans = list(zip(starts.tolist(), rows.tolist(), strict=True))

    # Packed responses include windows that straddle two bags. They form segments of their own.
    segment_lengths = (
        torch.stack([counts, rows - counts], dim=1).flatten()[:-1] if window > 1 else counts
    )
    step = 2 if window > 1 else 1
    segment_ids = torch.repeat_interleave(segment_lengths)
    inside = (segment_ids % step == 0).nonzero().flatten()
    beyond = torch.arange(padded.shape[1] - window + 1, device=x.device) >= counts[:, None]
    ragged = bool(beyond.any())

    def segment_reduce(x: Tensor, weight: Tensor) -> Tensor:
        return torch.segment_reduce(
            _respond(x, weight), "max", lengths=segment_lengths, unsafe=True
        )[::step]

    def scatter_reduce(x: Tensor, weight: Tensor) -> Tensor:
        responses = _respond(x, weight)
        pooled = responses.new_full((len(segment_lengths), len(weight)), -torch.inf)
        index = segment_ids[:, None].expand_as(responses)
        return pooled.scatter_reduce(0, index, responses, "amax", include_self=False)[::step]

    def embedding_bag(x: Tensor, weight: Tensor, respond: Callable = _respond) -> Tensor:
        return F.embedding_bag(inside, respond(x, weight), offsets, mode="max")

    def gather(x: Tensor, weight: Tensor, winners: Tensor) -> Tensor:
        return (F.embedding(winners, _windows(x, window)) * _filters(weight)).sum(2)

    def argmax_gather(x: Tensor, weight: Tensor, respond: Callable = _respond) -> Tensor:
        with torch.no_grad():  # the fastest argmax over segments that torch has
            winners = torch.embedding_bag(respond(x, weight), inside, offsets, mode=2)[3]
        return gather(x, weight, winners)

    def argmax_gather_by_bag(x: Tensor, weight: Tensor, respond: Callable = _respond) -> Tensor:
        with torch.no_grad():
            winners = [
                respond(x[start : start + size], weight).max(0).indices for start, size in spans
            ]
        return gather(x, weight, torch.stack(winners) + starts[:, None])

    def padded_max(x: Tensor, weight: Tensor) -> Tensor:
        responses = _respond(x, weight)
        return (
            (responses.masked_fill(beyond[..., None], -torch.inf) if ragged else responses)
            .max(1)
            .values
        )

    def conv1d_max(x: Tensor, weight: Tensor) -> Tensor:
        responses = F.conv1d(x, weight)
        return (
            (responses.masked_fill(beyond[:, None], -torch.inf) if ragged else responses)
            .max(2)
            .values
        )

    found = {
        "segment_reduce": Composition(packed, segment_reduce),
        "scatter_reduce": Composition(packed, scatter_reduce),
        "embedding_bag": Composition(packed, embedding_bag),
        "argmax + gather": Composition(packed, argmax_gather),
        "argmax by bag + gather": Composition(packed, argmax_gather_by_bag),
        "padded max": Composition(padded, padded_max),
    }
    if has_onednn(x):
        for name in ("embedding_bag", "argmax + gather", "argmax by bag + gather"):
            pool = partial(found[name].pool, respond=onednn_respond)
            found[f"{name}, oneDNN"] = Composition(packed, pool)
    if window > 1:
        found["Conv1d + max"] = Composition(padded.mT.contiguous(), conv1d_max)
    if compiled:
        found["padded max, compiled"] = Composition(
            padded, torch.compile(padded_max, dynamic=False)
        )
    return found
