"""Bags pooled through ConvMPT's network, a bounded chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ordinal_ext.data.bags import RESIDENT_BYTES, Bags
from ordinal_ext.training.convmpt.network import BagNetwork
from ordinal_ext.training.engine.world import World
from ordinal_ext.training.packing import chunks, pack, spill
from ordinal_ext.training.patches import Patches


@dataclass(frozen=True)
class Pooled:
    """Bags' features, and a function that sets the filters' gradient, once, from theirs."""

    features: Tensor
    backward: Callable[[Tensor], None]


class PooledBags:
    """Bags as the network sees them. Each process reads only its own, and all get every result."""

    def __init__(self, network: BagNetwork, bags: Bags, world: World, *, reused: bool) -> None:
        self.network, self.world = network, world
        self.all = torch.arange(len(bags))
        self._bags, self._lengths = bags, torch.from_numpy(bags.lengths)
        self._kept: Tensor | None = None
        own = self.all[world.owns(self.all)]
        own_lengths = self._lengths * world.owns(self.all)
        self._starts = own_lengths.cumsum(0) - own_lengths
        rows = int(own_lengths.sum())
        if reused and (not bags.on_disk or 4 * rows * bags.width <= RESIDENT_BYTES):
            kept = torch.empty(rows, bags.width, dtype=torch.float32, device=world.device)
            for chunk in chunks(bags, own):
                start, x = int(self._starts[chunk[0]]), self._rows(chunk)
                kept[start : start + len(x)] = x
            self._kept = kept
        elif reused and isinstance(bags, Patches):
            self._kept = spill(map(self._rows, chunks(bags, own)), (rows, bags.width))

    @torch.no_grad()
    def pool(self, which: Tensor) -> Tensor:
        """The features `[len(which), m]` of the bags with these numbers."""
        return self._join(self._forward(which[self.world.owns(which)]), which)

    def scores(self) -> Tensor:
        """`[bags, tasks]`, in float64 on the CPU."""
        return self.pool(self.all).cpu().double() @ self.network.coef.detach().cpu().T

    def backward(self, which: Tensor, upstream: Tensor) -> None:
        """Set the filters' gradient, given that of `pool(which)`.

        The bags that have any gradient are pooled again, so no rows have to be held meanwhile. The
        others stay in their places, empty, which gives the same sums as a graph that was kept.
        """
        own = self.world.owns(which)

        def pooled_again() -> Iterator[tuple[Tensor, Tensor]]:
            for chunk, gradient in _with_their_rows(chunks(self._bags, which[own]), upstream[own]):
                if (active := gradient.any(1).cpu()).any():
                    rows, lengths = self._rows(chunk[active]), self._lengths[chunk] * active
                    yield self.network(rows, lengths)[0], gradient

        self._descend(pooled_again())

    def pool_all_with_graph(self) -> Pooled:
        """Rows that are held anyway cost a graph nothing, and then no bag is pooled twice."""
        if self._kept is None or self._kept.device != self.world.device:
            return Pooled(self.pool(self.all), partial(self.backward, self.all))
        own = self.world.owns(self.all)
        parts = self._forward(self.all[own])
        features = self._join([part.detach() for part in parts], self.all)
        return Pooled(
            features, lambda upstream: self._descend(_with_their_rows(parts, upstream[own]))
        )

    def packed(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The scaled rows and the lengths of all bags, a chunk at a time."""
        return ((self._rows(chunk), self._lengths[chunk]) for chunk in chunks(self._bags, self.all))

    def _join(self, own_parts: list[Tensor], which: Tensor) -> Tensor:
        none = self.network.filters.new_empty(0, len(self.network.filters))
        features = self.world.all_gather(torch.cat([none, *own_parts]), which)
        # The sum is far quicker than a look at each.
        if not features.sum().isfinite() and not features.isfinite().all():
            name = self._bags.name(int(which[features.isfinite().all(1).int().argmin().cpu()]))
            raise ValueError(f"the filters overflow on {name}; check its values")
        return features

    def _descend(self, parts: Iterable[tuple[Tensor, Tensor]]) -> None:
        filters = self.network.filters
        filters.grad = torch.zeros_like(filters)
        for features, gradient in parts:
            features.backward(gradient.float())
        self.world.all_reduce(filters.grad)

    def _forward(self, which: Tensor) -> list[Tensor]:
        parts = chunks(self._bags, which)
        return [self.network(self._rows(chunk), self._lengths[chunk])[0] for chunk in parts]

    def _rows(self, chunk: Tensor) -> Tensor:
        if self._kept is None:
            scaled: Tensor = self.network.scale(pack(self._bags, chunk).to(self.world.device))
            return scaled
        lengths, starts = self._lengths[chunk], self._starts[chunk]
        shifts, rows = starts - (lengths.cumsum(0) - lengths), int(lengths.sum())
        if (shifts == shifts[0]).all():
            return self._kept.narrow(0, int(starts[0]), rows).to(self.world.device)
        index = torch.arange(rows) + shifts.repeat_interleave(lengths)
        return self._kept.index_select(0, index.to(self._kept.device)).to(self.world.device)


def _with_their_rows(parts: Sequence[Tensor], whole: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(parts, torch.split(whole, [len(part) for part in parts]), strict=True)
