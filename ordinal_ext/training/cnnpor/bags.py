"""Graded bags: the layer that pools them, and their batches."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ordinal_ext.data.bags import RESIDENT_BYTES, Bags
from ordinal_ext.training.cnnpor.committee import PACE, MemberMLP
from ordinal_ext.training.packing import chunks, pack, spill
from ordinal_ext.training.patches import Patches
from ordinal_ext.training.scaling import Standardise
from ordinal_ext.training.top_pooling import pool_top

BagBatch = tuple[Tensor, Tensor, Tensor]  # scaled rows, packed; the bags' lengths; their summaries


class BagMLP(nn.Module):
    """An MLP on each filter's top responses, beside the mean and the spread of a bag's rows.

    The filters see how bad the worst rows are. They cannot see how many are bad, and the mean can.
    """

    def __init__(self, members: int, width: int, filters: int, window: int, top: int) -> None:
        super().__init__()
        self.top = top
        weight = torch.empty(members * filters, width, window, dtype=torch.float32)
        self.filters = nn.Parameter(weight.normal_(std=(width * window) ** -0.5))
        self.pooled_scale = Standardise(members * filters, dtype=torch.float32)
        self.summary_scale = Standardise(2 * width, dtype=torch.float32)
        self.mlp = MemberMLP(members, 2 * width + filters)
        self.features = self.mlp.features
        # Untrained filters are mostly noise, so together they start no louder than the summary.
        start = min(0, math.log(2 * width / filters) / 2)
        nn.init.constant_(self.mlp.log_gain.view(members, -1)[:, 2 * width :], start / PACE)

    def pool(self, x: Tensor, lengths: Tensor) -> Tensor:
        return pool_top(x, self.filters, k=self.top, lengths=lengths)

    def forward(self, x: Tensor, lengths: Tensor, summary: Tensor) -> Tensor:
        pooled = self.pooled_scale(self.pool(x, lengths)).unflatten(1, (self.mlp.members, -1))
        features: Tensor = self.mlp(self.summary_scale(summary), pooled.transpose(0, 1))
        return features


def summarise(x: Tensor, lengths: Tensor) -> Tensor:
    """`[B, 2d]`: the mean and deviation of the rows of packed or padded bags. Empty bags give 0."""
    if x.ndim == 2:
        rows, starts = torch.arange(len(x), device=x.device), lengths.cumsum(0) - lengths
        mean, square = (F.embedding_bag(rows, power, starts) for power in (x, x.square()))
    else:
        inside = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        x, count = torch.where(inside[:, :, None], x, 0), lengths.clamp(min=1)[:, None]
        mean, square = x.sum(1) / count, x.square().sum(1) / count
    # The floor hides the rounding error of a feature that is constant within its bag.
    return torch.cat([mean, (square - mean.square()).clamp(min=1e-4).sqrt()], 1)


class BagLoader:
    """Bags served as `Loader` serves rows. With `keep`, they are scaled and summarised once."""

    def __init__(self, bags: Bags, scale: Standardise, *, keep: bool = False) -> None:
        self.lengths = torch.from_numpy(bags.lengths)
        self._bags, self._scale = bags, Standardise(bags.width)
        self._scale.load_state_dict(scale.state_dict())  # A copy that stays on the CPU.
        self._kept: list[tuple[Tensor, Tensor]] | None = None
        shape = int(self.lengths.sum()), bags.width
        # The user's large files are read again in each epoch, and never copied.
        large_files = bags.on_disk and 4 * shape[0] * shape[1] > RESIDENT_BYTES
        if keep and (isinstance(bags, Patches) or not large_files):
            summaries: list[Tensor] = []

            def scaled() -> Iterator[Tensor]:
                for x, _, summary in self.chunks():
                    summaries.append(summary)
                    yield x

            rows = spill(scaled(), shape).split(self.lengths.tolist())
            self._kept = list(zip(rows, torch.cat(summaries), strict=True))

    def __len__(self) -> int:
        return len(self.lengths)

    def batches(self, batches: Iterable[Sequence[int]]) -> Iterator[BagBatch]:
        for batch in batches:
            which = torch.tensor(batch)
            if self._kept is None:
                x = self._scale(pack(self._bags, which))
                yield x, self.lengths[which], summarise(x, self.lengths[which])
            else:
                rows, summaries = zip(*(self._kept[index] for index in batch), strict=True)
                yield torch.cat(rows), self.lengths[which], torch.stack(summaries)

    def chunks(self, rows: Sequence[int] | None = None) -> Iterator[BagBatch]:
        """The given bags, or all, in order and a bounded number of values at a time."""
        which = torch.arange(len(self)) if rows is None else torch.tensor(rows)
        parts = (part for chunk in chunks(self._bags, which) for part in chunk.split(1024))
        return self.batches(part.tolist() for part in parts)

    @torch.no_grad()
    def apply(self, function: Callable[..., Tensor], device: torch.device) -> Tensor:
        """`function` of all the bags, in float32 on the CPU."""
        with torch.autocast(device.type, enabled=False):
            results = (function(*(part.to(device) for part in batch)) for batch in self.chunks())
            return torch.cat([result.float().cpu() for result in results])
