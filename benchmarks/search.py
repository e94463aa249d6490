"""`maxsim` over a stored corpus, end to end from the store to the scores.

The store is packed float16 rows. Every contender gathers, converts and pads within its time.
"""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import ordinal_ext as ox
from benchmarks import harness
from benchmarks.bag_compositions import has_onednn, onednn_respond

FEATURES, QUERY_ROWS, MIN_ROWS, MAX_ROWS = 128, 32, 20, 170
# The peers go through the documents in parts whose rows and products fit the cache.
PART_BYTES = (4 << 20, 16 << 20)


@dataclass(frozen=True)
class Search:
    queries: int = 1
    candidates: int | None = None
    documents: int = 10_000
    kept_rows: int = QUERY_ROWS  # of a query; the others are masked


SEARCHES = {
    "rerank-100": Search(candidates=100),
    "rerank-1000": Search(candidates=1000),
    "search-1": Search(),
    "search-32": Search(queries=32),
    "search-32-masked": Search(queries=32, kept_rows=10),
}
MEMORY = {"memory": Search(queries=32, documents=50_000)}


class Store:
    def __init__(self, documents: int, device: torch.device) -> None:
        self.lengths = torch.randint(MIN_ROWS, MAX_ROWS + 1, (documents,), device=device)
        self.offsets = F.pad(self.lengths.cumsum(0), (1, 0))
        self.rows = torch.empty(int(self.offsets[-1]), FEATURES, dtype=torch.half, device=device)
        for part in self.rows.split(1 << 14):
            part.copy_(F.normalize(torch.randn_like(part, dtype=torch.float32), dim=1))

    def packed(self, ids: Tensor | slice) -> tuple[Tensor, Tensor]:
        """The rows of these documents in float32, and their lengths."""
        lengths, starts = self.lengths[ids], self.offsets[:-1][ids]
        if isinstance(ids, slice):
            return self.rows[starts[0] : starts[-1] + lengths[-1]].float(), lengths
        shifts = (starts - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
        numbers = shifts + torch.arange(len(shifts), device=shifts.device)
        return self.rows.index_select(0, numbers).float(), lengths

    def padded(self, ids: Tensor | slice) -> Tensor:
        """A document's last row fills it up, which needs no mask."""
        lengths, starts = self.lengths[ids, None], self.offsets[:-1][ids, None]
        places = torch.arange(int(lengths.max()), device=lengths.device)
        return F.embedding(starts + places.minimum(lengths - 1), self.rows).float()


Scorer = Callable[[Store, Tensor, Tensor | slice], Tensor]  # gives [queries, documents]


def products(rows: Tensor, queries: Tensor) -> Tensor:
    filters = queries.flatten(0, 1)
    return onednn_respond(rows, filters[..., None]) if has_onednn(rows) else rows @ filters.T


def scatter_reduce(store: Store, queries: Tensor, ids: Tensor | slice) -> Tensor:
    rows, lengths = store.packed(ids)
    found = products(rows, queries)
    maxima = found.new_full((len(lengths), found.shape[1]), -torch.inf)
    maxima.scatter_reduce_(
        0, torch.repeat_interleave(lengths)[:, None].expand_as(found), found, "amax"
    )
    return maxima.unflatten(1, queries.shape[:2]).sum(2).T


def segment_reduce(store: Store, queries: Tensor, ids: Tensor | slice) -> Tensor:
    rows, lengths = store.packed(ids)
    maxima = torch.segment_reduce(products(rows, queries), "max", lengths=lengths, unsafe=True)
    return maxima.unflatten(1, queries.shape[:2]).sum(2).T


def einsum(store: Store, queries: Tensor, ids: Tensor | slice) -> Tensor:
    return torch.einsum("dth,qsh->dtqs", store.padded(ids), queries).amax(1).sum(2).T


def specialised(store: Store, queries: Tensor, ids: Tensor | slice) -> Tensor:
    import maxsim_cpu

    rows, lengths = store.packed(ids)
    documents = np.split(rows.numpy(), lengths.cumsum(0)[:-1].numpy())
    scores = [maxsim_cpu.maxsim_scores_variable(query, documents) for query in queries.numpy()]
    return torch.from_numpy(np.stack(scores))


def in_parts(
    scorer: Scorer, size: int, store: Store, queries: Tensor, ids: Tensor | None
) -> Tensor:
    firsts = range(0, len(store.lengths), size)
    parts = [slice(first, first + size) for first in firsts] if ids is None else ids.split(size)
    return torch.cat([scorer(store, queries, part) for part in parts], 1)


def build(search: Search, options: argparse.Namespace, *, alone: bool = False) -> harness.Case:
    device, _ = harness.configure(options)
    store = Store(search.documents, device)
    queries = F.normalize(torch.randn(search.queries, QUERY_ROWS, FEATURES, device=device), dim=2)
    kept = torch.arange(QUERY_ROWS, device=device).expand(search.queries, -1) < search.kept_rows
    ids = None
    if search.candidates:
        ids = torch.randperm(search.documents, device=device)[: search.candidates]
    ours = partial(
        ox.maxsim,
        queries,
        store.rows,
        query_mask=kept if search.kept_rows < QUERY_ROWS else None,
        document_offsets=store.offsets,
        candidates=None if ids is None else ids[None],
    )
    if alone:
        return harness.Case({harness.OURS: ours})

    scorers = {
        "product, scatter_reduce_": scatter_reduce,
        "product, segment_reduce": segment_reduce,
    }
    scorers["padded einsum"] = einsum
    if device.type == "cpu" and find_spec("maxsim_cpu"):
        scorers["maxsim-cpu"] = specialised
    queries = queries[:, : search.kept_rows].contiguous()
    filters, mean_rows = search.queries * search.kept_rows, (MIN_ROWS + MAX_ROWS) // 2
    sizes = [room // (4 * mean_rows * (FEATURES + filters)) for room in PART_BYTES]
    if device.type != "cpu":
        sizes = [search.documents]
    peers = {
        f"{name}, {size} at a time": partial(in_parts, scorer, size, store, queries, ids)
        for name, scorer in scorers.items()
        for size in sorted({min(size, search.candidates or size) for size in sizes})
    }
    expected = next(iter(peers.values()))()
    rows = int((store.lengths if ids is None else store.lengths[ids]).sum())
    flops = 2 * rows * FEATURES * filters
    return harness.Case(
        {harness.OURS: ours, **peers},
        lambda _, scores: harness.check_close(
            scores, expected, 0.01 if options.allow_tf32 else 1e-5
        ),
        work=harness.Work(flops, bytes=2 * rows * FEATURES, int8_flops=flops),
    )


def main() -> None:
    parser = harness.parser(__doc__)
    searches = SEARCHES | MEMORY
    parser.add_argument("--cases", nargs="+", choices=searches, default=list(searches))
    options = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(options.threads)  # maxsim-cpu's
    cases = {
        ("search", name): partial(build, searches[name], options, alone=name in MEMORY)
        for name in options.cases
    }
    harness.run(cases, options)


if __name__ == "__main__":
    main()
