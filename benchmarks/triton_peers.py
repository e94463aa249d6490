"""`maxsim` against flash-maxsim and late-interaction-kernels, where those are installed.

Both need a GPU. They return only summed scores, so SPLADE's vocabulary is one long query: that is
the same product, and the same maxima.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor

import ordinal_ext as ox
from benchmarks import harness
from benchmarks.bag_shapes import LARGE, Shape
from benchmarks.bag_uses import draw, pad

Scorer = Callable[[Tensor, Tensor], Tensor]

# The number of queries, and the documents. The filters are the rows of all queries.
MODELS = {
    "tiny": (2, Shape(3, 5, 20, 32, 2 * 16)),
    "colbert-rerank": (1, Shape(1000, 30, 180, 128, 32)),
    "colbert-batch": (64, Shape(64, 30, 180, 128, 64 * 32)),
    "colpali-batch": (64, Shape(64, 1030, 1030, 128, 64 * 32)),
    "colpali-pages": (1, Shape(256, 1030, 1030, 128, 1024)),
    "splade": (1, LARGE["splade"]),
}


def flash_maxsim(lengths: Tensor, _mask: Tensor, training: bool) -> Scorer:
    import flash_maxsim as peer

    lengths = lengths.int()

    def score(queries: Tensor, documents: Tensor) -> Tensor:
        if training:
            return peer.flash_maxsim_batched_train(queries, documents, doc_lengths=lengths)
        if len(queries) == 1:
            return peer.flash_maxsim(queries[0], documents, lengths)[None]
        return peer.flash_maxsim_batched(queries, documents, lengths, pad_lq=False)

    return score


def late_interaction_kernels(_lengths: Tensor, mask: Tensor, _training: bool) -> Scorer:
    import late_interaction_kernels as peer

    return partial(peer.maxsim, d_mask=None if mask.all() else mask)


PEERS = {peer.__name__: peer for peer in (flash_maxsim, late_interaction_kernels)}


def build(model: str, training: bool, options: argparse.Namespace) -> harness.Case:
    count, shape = MODELS[model]
    x, weight, lengths = draw(shape, options)
    queries = F.normalize(weight.view(count, -1, shape.features), dim=2).requires_grad_(training)
    documents, mask = pad(F.normalize(x, dim=1), lengths)
    documents.requires_grad_(training)
    upstream = torch.randn(count, shape.bags, device=x.device)

    def einsum(queries: Tensor, documents: Tensor) -> Tensor:
        products = torch.einsum("qsh,dth->qdst", queries, documents)
        if shape.min_rows < shape.max_rows:
            products = products.masked_fill(~mask[:, None], -torch.inf)
        return products.max(3).values.sum(2, dtype=torch.float32)

    def step(score: Scorer) -> tuple[Tensor, ...]:
        scores = score(queries, documents)
        gradients = torch.autograd.grad(scores, (queries, documents), upstream) if training else ()
        return scores.detach(), *gradients

    expected = step(einsum)

    def check(_: str, results: tuple[Tensor, ...]) -> None:
        # Rounding before the max gives some rows of queries other winners.
        for result, wanted, tolerance in zip(results, expected, (0.02, 0.5, 0.5), strict=False):
            harness.check_close(result, wanted, tolerance)

    installed = [name for name in PEERS if find_spec(name)] if x.is_cuda else []
    scorers = {
        harness.OURS: partial(ox.maxsim, document_lengths=lengths, allow_tf32=options.allow_tf32),
        "einsum, mask, max, sum": einsum,
        **{name: PEERS[name](lengths, mask, training) for name in installed},
    }
    return harness.Case(
        {name: partial(step, score) for name, score in scorers.items()},
        check,
        notes={"not_installed": [name for name in PEERS if name not in installed]},
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[1:])
    options = parser.parse_args()
    cases = {
        (group, model): partial(build, model, group == "training", options)
        for model in options.models
        for group in ("scores", "training")
    }
    harness.run(cases, options)


if __name__ == "__main__":
    main()
