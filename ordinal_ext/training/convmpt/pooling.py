"""Bags pooled through ConvMPT's network, a bounded chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ordinal_ext.data import memory
from ordinal_ext.data.bags import Bags, ScaledBags
from ordinal_ext.training.convmpt.network import BagNetwork
from ordinal_ext.training.engine.world import World
from ordinal_ext.training.top_pooling import pooling_outputs


@dataclass(frozen=True)
class Pooled:
    """Bags' features, and a function that sets the filters' gradient, once, from theirs."""

    features: Tensor
    backward: Callable[[Tensor], None]


class ChunkedPooling:
    """Bags as the network sees them. Each process reads only its own, and all get every result."""

    def __init__(self, network: BagNetwork, bags: Bags, world: World, *, reused: bool) -> None:
        self.network, self.world, self.source = network, world, bags
        self.all = torch.arange(len(bags))
        own = self.all[world.owns(self.all)]
        self.bags = ScaledBags(bags, network.scale, world.device, own if reused else None)
        self.outputs = pooling_outputs(len(network.filters), network.architecture.pool_top)

    @torch.no_grad()
    def pool(self, which: Tensor) -> Tensor:
        """The features `[len(which), m]` of the bags with these indices."""
        return self._checked(self._join(self._forward(which), which), which)

    def scores(self) -> Tensor:
        """`[bags, tasks]`, in float64 on the CPU."""
        return self.pool(self.all).cpu().double() @ self.network.coef.detach().cpu().T

    def backward(self, which: Tensor, upstream: Tensor) -> None:
        """Set the filters' gradient, given that of `pool(which)`.

        The bags that have any gradient are pooled again, so no rows have to be held meanwhile. The
        others stay in their places, empty, which gives the same sums as a graph that was kept.
        """
        own = self.world.owns(which)
        chunks = self.bags.split(which[own], self.outputs)

        def pooled_again() -> Iterator[tuple[Tensor, Tensor]]:
            for chunk, gradient in _with_their_rows(chunks, upstream[own]):
                if (active := gradient.any(1).cpu()).any():
                    rows, lengths = self.bags.rows(chunk[active]), self.bags.lengths[chunk] * active
                    yield self.network(rows, lengths)[0], gradient

        self._descend(pooled_again())

    def pool_with_graph(self, which: Tensor) -> Pooled:
        """Keeps the graph where that takes little memory. Then no bag is pooled twice."""
        # A batch's rows are a copy, and those of all the bags are held anyway.
        copied = 0 if which is self.all else int(self.bags.lengths[which].sum()) * self.bags.width
        winners = 0 if self.network.architecture.pool_top == 1 else len(which) * self.outputs
        keeps = self.bags.resident and 4 * (copied + winners) <= memory.RESIDENT_BYTES
        if not keeps:
            return Pooled(self.pool(which), partial(self.backward, which))
        parts = list(self._forward(which))
        features = self._join((part.detach() for part in parts), which)
        places = self.world.owns(which).nonzero()[:, 0]  # A mask would wait for the device.
        return Pooled(
            features, lambda upstream: self._descend(_with_their_rows(parts, upstream[places]))
        )

    def pool_all_with_graph(self) -> Pooled:
        pooled = self.pool_with_graph(self.all)
        self._checked(pooled.features, self.all)
        return pooled

    def _join(self, own_parts: Iterable[Tensor], which: Tensor) -> Tensor:
        none = self.network.filters.new_empty(0, len(self.network.filters))
        count = int(self.world.owns(which).sum())
        return self.world.all_gather(memory.collect(own_parts, count) if count else none, which)

    def _checked(self, features: Tensor, which: Tensor) -> Tensor:
        # The sum is far quicker than a look at each.
        if not features.sum().isfinite() and not features.isfinite().all():
            name = self.bags.name(int(which[features.isfinite().all(1).int().argmin().cpu()]))
            raise ValueError(f"the filters overflow on {name}; check its values")
        return features

    def _descend(self, parts: Iterable[tuple[Tensor, Tensor]]) -> None:
        filters = self.network.filters
        filters.grad = torch.zeros_like(filters)
        for features, gradient in parts:
            features.backward(gradient.float())
        self.world.all_reduce(filters.grad)

    def _forward(self, which: Tensor) -> Iterator[Tensor]:
        """The features of this process's bags, a chunk at a time."""
        own = which[self.world.owns(which)]
        return (self.network(*batch)[0] for batch in self.bags.chunks(own, self.outputs))


def _with_their_rows(parts: Sequence[Tensor], whole: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(parts, torch.split(whole, [len(part) for part in parts]), strict=True)
