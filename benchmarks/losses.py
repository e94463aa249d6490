"""`cnnpor_loss` and `pos_at_top_loss`, forward plus the gradients, against the same in PyTorch.

`F.cross_entropy` alone is timed beside `cnnpor_loss`, on the same logits.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import ordinal_ext as ox
from benchmarks import harness
from benchmarks.adjacent_rank_hinge import MARGIN, NUM_RANKS, PEERS, sort_by_rank

Loss = Callable[..., Tensor]


def with_cross_entropy(hinge: Loss, logits: Tensor, scores: Tensor, ranks: Tensor) -> Tensor:
    return F.cross_entropy(logits, ranks) + hinge(scores, ranks)


def masked(scores: Tensor, labels: Tensor, top_k: int) -> Tensor:
    """Like the other peers, this assumes both classes, enough negatives and nothing to ignore."""
    positive = labels > 0
    negatives = scores.masked_fill(positive, -math.inf)
    theta = negatives.max(0).values if top_k == 1 else negatives.topk(top_k, 0).values.mean(0)
    return (((MARGIN + theta - scores).relu() * positive).sum(0) / positive.sum(0)).mean()


def masked_by_task(scores: Tensor, labels: Tensor, top_k: int) -> Tensor:
    """Lays each task out in one run of memory first."""
    return masked(scores.T.contiguous().T, (labels > 0).T.contiguous().T, top_k)


def indexed(scores: Tensor, labels: Tensor, top_k: int) -> Tensor:
    positive = labels > 0
    negatives = scores[~positive]
    theta = negatives.max() if top_k == 1 else negatives.topk(top_k).values.mean()
    return (MARGIN + theta - scores[positive]).relu().mean()


def step(loss_of: Loss, leaves: tuple[Tensor, ...], targets: Tensor) -> tuple[Tensor, ...]:
    loss = loss_of(*leaves, targets)
    return loss, *torch.autograd.grad(loss, leaves)


def compare(
    ours: Loss,
    peers: dict[str, Loss],
    exact: Loss,
    leaves: tuple[Tensor, ...],
    targets: Tensor,
    yardsticks: dict[str, Callable[[], object]],
) -> harness.Case:
    def widened(peer: Loss) -> Loss:
        """Half precision is computed in float32, as ours is."""
        if leaves[0].itemsize > 2:
            return peer
        return lambda *inputs: peer(*(x.float() for x in inputs[:-1]), inputs[-1])

    wide = tuple(leaf.detach().double().requires_grad_() for leaf in leaves)
    expected = [result.detach() for result in step(exact, wide, targets)]
    # Half-precision scores tie, and each contender may choose another of the tied negatives.
    checked = None if leaves[0].itemsize > 2 else 1

    def check(_: str, results: tuple[Tensor, ...]) -> None:
        for actual, wanted in zip(results[:checked], expected, strict=False):
            harness.check_close(actual, wanted, 1e-2 if actual.dim() else 1e-4)

    ways = {harness.OURS: ours} | {name: widened(peer) for name, peer in peers.items()}
    calls = {name: partial(step, way, leaves, targets) for name, way in ways.items()}
    return harness.Case(calls, check, yardsticks)


def build_cnnpor(size: int, options: argparse.Namespace) -> harness.Case:
    device, dtype = harness.configure(options)
    logits, scores = (
        torch.randn(shape, device=device, dtype=dtype, requires_grad=True)
        for shape in ((size, NUM_RANKS), size)
    )
    ranks = torch.randint(NUM_RANKS, (size,), device=device)
    peers: dict[str, Loss] = {
        hinge.__name__.replace("_", " "): partial(with_cross_entropy, hinge)
        for hinge, most in PEERS.items()
        if size <= most
    }
    if not options.no_compile and "dense" in peers:
        torch.compiler.reset()
        peers["dense, compiled"] = torch.compile(peers["dense"], dynamic=False)
    alone = {"F.cross_entropy alone": partial(step, F.cross_entropy, (logits,), ranks)}
    exact = partial(with_cross_entropy, sort_by_rank)
    return compare(ox.cnnpor_loss, peers, exact, (logits, scores), ranks, alone)


def build_pos_at_top(
    size: int, tasks: int, top_k: int, options: argparse.Namespace
) -> harness.Case:
    device, dtype = harness.configure(options)
    shape = (size,) if tasks == 1 else (size, tasks)
    scores = torch.randn(shape, device=device, dtype=dtype, requires_grad=True)
    labels = torch.randint(2, shape, device=device)
    peers: dict[str, Loss] = {
        peer.__name__.replace("_", " "): partial(peer, top_k=top_k)
        for peer in (masked, indexed if tasks == 1 else masked_by_task)
    }
    if not options.no_compile:
        torch.compiler.reset()
        peers["masked, compiled"] = torch.compile(peers["masked"], dynamic=False)
    ours = partial(ox.pos_at_top_loss, top_k=top_k)
    return compare(ours, peers, peers["masked"], (scores,), labels, {})


def main() -> None:
    parser = harness.parser(__doc__)
    losses = ["cnnpor_loss", "pos_at_top_loss"]
    parser.add_argument("--losses", nargs="+", choices=losses, default=losses)
    parser.add_argument("--sizes", nargs="+", type=int, default=[96, 1024, 2**14, 2**20])
    parser.add_argument("--tasks", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--top-k", nargs="+", type=int, default=[1, 5])
    parser.add_argument("--no-compile", action="store_true", help="skip the torch.compile peers")
    options = parser.parse_args()

    groups: dict[str, Callable[..., harness.Case]] = {}
    if "cnnpor_loss" in options.losses:
        groups["cnnpor_loss"] = build_cnnpor
    if "pos_at_top_loss" in options.losses:
        groups |= {
            f"pos_at_top_loss, T={tasks}, top_k={top_k}": partial(
                build_pos_at_top, tasks=tasks, top_k=top_k
            )
            for tasks in options.tasks
            for top_k in options.top_k
        }
    cases = {
        (group, str(size)): partial(build, size, options=options)
        for group, build in groups.items()
        for size in options.sizes
    }
    harness.run(cases, options)


if __name__ == "__main__":
    main()
