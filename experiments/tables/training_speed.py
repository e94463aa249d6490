"""The whole of `ConvMPT.fit`, with the fused op and with PyTorch's own ops in its place."""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.bag_compositions import compositions
from experiments import ranking
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from ordinal_ext.training.convmpt.network import BagNetwork
from ordinal_ext.training.convmpt.pooling import ChunkedPooling, Pooled

FULL = {
    "size": 2200,
    "rounds": "auto",
    "repeats": 3,
    "windows": [("digits", 1), ("digits", 9), ("caltech", 1)],
}
TINY = {"size": 60, "rounds": 2, "repeats": 1, "windows": [("digits", 3)]}


class _Composed:
    """Pools without `bag_max_conv`, and keeps the time spent on masks and padded copies apart."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.preparation = 0.0

    def forward(self, network: BagNetwork, x: Tensor, lengths: Tensor) -> tuple[Tensor, None]:
        start, weight = time.process_time(), network.filters
        filled = lengths.nonzero().flatten()
        way = compositions(x, lengths[filled], weight.shape[2])[self._name]
        self.preparation += time.process_time() - start
        values = way.pool(way.x, weight).relu()
        if len(filled) < len(lengths):
            values = values.new_zeros(len(lengths), len(weight)).index_copy(0, filled, values)
        return values, None


def _pool_again(bags: ChunkedPooling) -> Pooled:
    """What the loop does for bags on disk. It spares a composition much of its dense backward."""
    return Pooled(bags.pool(bags.all), partial(bags.backward, bags.all))


_BACKWARDS = {"graph kept": ChunkedPooling.pool_all_with_graph, "pooled again": _pool_again}


def _fused(train: Examples, **settings: Any) -> tuple[float, float]:
    """CPU seconds, and the objective reached."""
    start = time.process_time()
    model = ranking.fit_convmpt(train, **settings)
    return time.process_time() - start, model.history_[-1]["objective"]


def _composed(name: str, backward: str, train: Examples, **settings: Any) -> tuple[float, float]:
    pool = _Composed(name)
    with (
        mock.patch.object(BagNetwork, "forward", lambda *given: pool.forward(*given)),
        mock.patch.object(ChunkedPooling, "pool_all_with_graph", _BACKWARDS[backward]),
    ):
        seconds, objective = _fused(train, **settings)
    return seconds - pool.preparation, objective


def _finalists(train: Examples, window: int) -> list[tuple[str, str]]:
    """For each backward, the composition that trains for a few rounds in the least time."""
    names = compositions(torch.zeros(window, 1), torch.tensor([window]), window)
    trial = {"seed": 0, "max_iter": 4, "window": window}
    return [
        min(((name, way) for name in names), key=lambda peer: _composed(*peer, train, **trial))
        for way in _BACKWARDS
    ]


def _measure(train: Examples, finalists: Callable[[], list], **settings: Any) -> dict[str, Any]:
    runs = {"; ".join(peer): _composed(*peer, train, **settings) for peer in finalists()}
    fastest = min(runs, key=runs.__getitem__)
    composed, composed_objective = runs[fastest]
    fused, fused_objective = _fused(train, **settings)
    return {
        "composition": fastest,
        "composed": composed,
        "fused": fused,
        "ratio": composed / fused,
        "composed_objective": composed_objective,
        "fused_objective": fused_objective,
    }


def cells(protocol: Protocol) -> Iterator[Cell]:
    for name, window in protocol["windows"]:
        train = ranking.SETS[name](protocol["size"])
        finalists = cache(partial(_finalists, train, window))
        for seed in range(protocol["repeats"]):
            settings = {"seed": seed, "max_iter": protocol["rounds"], "window": window}
            yield Cell(
                {"set": name, "window": window, "seed": seed},
                partial(_measure, train, finalists, **settings),
            )
