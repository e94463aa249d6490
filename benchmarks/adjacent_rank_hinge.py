"""`adjacent_rank_hinge`, forward plus the gradient, against dense and sort-based compositions."""

import argparse
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import ordinal_ext as ox
from benchmarks import harness

NUM_RANKS = 8
MARGIN = 1.0


def dense(scores: Tensor, ranks: Tensor) -> Tensor:
    adjacent = ranks[:, None] + 1 == ranks
    return ((MARGIN + scores[:, None] - scores).relu() * adjacent).sum() / adjacent.sum()


def dense_by_rank(scores: Tensor, ranks: Tensor) -> Tensor:
    counts = ranks.bincount(minlength=NUM_RANKS).tolist()
    buckets = scores[ranks.argsort()].split(counts)
    total = sum(((MARGIN + low)[:, None] - high).relu().sum() for low, high in pairwise(buckets))
    return total / sum(a * b for a, b in pairwise(counts))


def sort_by_rank(scores: Tensor, ranks: Tensor) -> Tensor:
    """Sorts each rank's scores, and reads each score's sum over its partners from prefix sums."""
    buckets = [scores[ranks == rank].sort().values.double() for rank in range(NUM_RANKS)]
    total = scores.new_zeros((), dtype=torch.float64)
    for low, high in pairwise(buckets):
        active = torch.searchsorted(high, low + MARGIN)
        total = total + (active * (low + MARGIN) - F.pad(high.cumsum(0), (1, 0))[active]).sum()
    return total / sum(len(low) * len(high) for low, high in pairwise(buckets))


def sort_once(scores: Tensor, ranks: Tensor) -> Tensor:
    """Counts active partners outside the graph, with one sort of keys that set the ranks apart."""
    with torch.no_grad():
        wide = scores.double()
        span = 4 * (wide.abs().max() + MARGIN)
        keys, order = (wide + span * ranks).sort()
        counts, sorted_ranks = ranks.bincount(minlength=NUM_RANKS), ranks[order]
        ends = counts.cumsum(0)
        above = torch.searchsorted(keys, keys + (span + MARGIN)) - ends[sorted_ranks]
        below = (ends - counts)[sorted_ranks] - torch.searchsorted(
            keys, keys - (span + MARGIN), right=True
        )
        slopes = torch.empty_like(wide).scatter_(0, order, (above - below).double())
    return (slopes @ scores.double() + MARGIN * above.sum()) / (counts[:-1] * counts[1:]).sum()


# Each peer, and the largest size at which its memory is bearable.
PEERS = {dense: 2**12, dense_by_rank: 2**14, sort_by_rank: 2**31, sort_once: 2**31}


def build(size: int, options: argparse.Namespace) -> harness.Case:
    device, dtype = harness.configure(options)
    scores = torch.randn(size, device=device, dtype=dtype, requires_grad=True)
    ranks = torch.randint(NUM_RANKS, (size,), device=device)

    def step(loss_of: Any) -> tuple[Tensor, Tensor]:
        loss = loss_of(scores, ranks)
        return loss.detach(), torch.autograd.grad(loss, scores)[0]

    def widened(peer: Any) -> Any:
        return peer if dtype.itemsize > 2 else lambda scores, ranks: peer(scores.float(), ranks)

    ways = {harness.OURS: partial(ox.adjacent_rank_hinge, num_ranks=NUM_RANKS, margin=MARGIN)}
    ways |= {
        peer.__name__.replace("_", " "): widened(peer)
        for peer, most in PEERS.items()
        if size <= most
    }
    expected = step(sort_by_rank)

    def check(_: str, results: tuple[Tensor, Tensor]) -> None:
        for actual, exact in zip(results, expected, strict=True):
            harness.check_close(actual, exact, max(1e-4, torch.finfo(dtype).eps))

    return harness.Case({name: partial(step, way) for name, way in ways.items()}, check)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[96, 1024, 2**14, 2**20])
    options = parser.parse_args()
    cases = {("hinge", str(size)): partial(build, size, options) for size in options.sizes}
    harness.run(cases, options)


if __name__ == "__main__":
    main()
