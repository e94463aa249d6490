"""The layouts of bags, top k, `maxsim`, SPLADE and `vmap`, each against what it replaces.

Each is the forward pass and both gradients.
"""

import argparse
from collections.abc import Callable, Mapping
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import ordinal_ext as ox
from benchmarks import harness, topk_compositions
from benchmarks.bag_compositions import Composition
from benchmarks.bag_shapes import MAIN, Shape

Options = argparse.Namespace

# The queries, and each one's candidates or else the documents that all meet, with their rows.
RETRIEVAL = {
    "in-batch": (32, None, Shape(32, 30, 180, 128, 32 * 32)),
    "256-pairs": (256, 1, Shape(256, 30, 180, 128, 256 * 32)),
    "8-candidates": (32, 8, Shape(256, 30, 180, 128, 32 * 32)),
}
SPLADE = Shape(8, 32, 128, 768, 30_522)


def draw(shape: Shape, options: Options) -> tuple[Tensor, Tensor, Tensor]:
    device, dtype = harness.configure(options)
    x, weight, lengths = shape.draw()
    return x.to(device, dtype), weight.to(device, dtype), lengths.to(device)


def pad(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The padded bags, and their mask."""
    padded = pad_sequence(x.split(lengths.tolist()), batch_first=True)
    return padded, torch.arange(padded.shape[1], device=x.device) < lengths[:, None]


def training_case(
    ways: Mapping[str, Composition], weight: Tensor, options: Options
) -> harness.Case:
    """Each way's values and both gradients, checked against those of the first way."""

    def step(way: Composition) -> tuple[Tensor, ...]:
        values = way.pool(way.x.requires_grad_(), weight.requires_grad_())
        found = torch.autograd.grad(values, (weight, way.x), upstream.to(values.dtype))
        return values.detach(), *found

    first = next(iter(ways.values()))
    with torch.no_grad():
        upstream = torch.randn_like(first.pool(first.x, weight))
    expected = step(first)
    exact = weight.itemsize > 2 and not options.allow_tf32

    def check(_: str, results: tuple[Tensor, ...]) -> None:
        harness.check_close(results[0], expected[0], 1e-5 if exact else 0.02)
        # Rounding before the max gives some filters other rows. Each way lays x out as it likes.
        harness.check_close(results[1], expected[1], 0.03 if exact else 1)
        totals = (gradient.double().flatten(0, -2).sum(0) for gradient in (results[2], expected[2]))
        harness.check_close(*totals, 0.03 if exact else 1)

    return harness.Case({name: partial(step, way) for name, way in ways.items()}, check)


def layout(kind: str, shape: str, options: Options) -> harness.Case:
    """The same rows, given by `lengths` and in the layout `kind`."""
    x, weight, lengths = draw(MAIN[shape], options)
    pool = partial(ox.bag_max_conv, allow_tf32=options.allow_tf32)
    if kind == "mask":  # its holes lie anywhere
        rows, (x, mask) = x, pad(x, lengths)
        mask = mask.gather(1, torch.rand(mask.shape, device=x.device).argsort())
        ours = Composition(torch.zeros_like(x).index_put((mask,), rows), partial(pool, mask=mask))
    else:
        order = (torch.randperm if kind == "shuffled-batch" else torch.arange)(len(x))
        batch = torch.repeat_interleave(lengths)[order]
        ours = Composition(x[order], partial(pool, batch=batch, num_bags=len(lengths)))
    ways = {"lengths": Composition(x, partial(pool, lengths=lengths)), harness.OURS: ours}
    return training_case(ways, weight, options)


def top_16(shape: str, options: Options) -> harness.Case:
    x, weight, lengths = draw(MAIN[shape], options)
    pool = partial(ox.bag_topk_conv, k=16, lengths=lengths, allow_tf32=options.allow_tf32)
    ways = topk_compositions.compositions(x, lengths, len(weight), 16)
    return training_case(ways | {harness.OURS: Composition(x, pool)}, weight, options)


def maxsim(name: str, options: Options) -> harness.Case:
    count, candidates, shape = RETRIEVAL[name]
    x, weight, lengths = draw(shape, options)
    queries, (documents, mask) = weight.view(count, -1, shape.features), pad(x, lengths)
    if candidates:
        documents, mask = (each.unflatten(0, (count, candidates)) for each in (documents, mask))
    beyond = ~mask[..., None, :]

    def products(documents: Tensor, queries: Tensor) -> Tensor:
        found = torch.einsum(f"qsh,{'q' if candidates else ''}dth->qdst", queries, documents)
        return found.masked_fill(beyond, -torch.inf)

    def einsum(documents: Tensor, queries: Tensor) -> Tensor:
        return products(documents, queries).max(3).values.sum(2)

    def einsum_amax(documents: Tensor, queries: Tensor) -> Tensor:
        return products(documents, queries).amax(3).sum(2)

    def ours(documents: Tensor, queries: Tensor) -> Tensor:
        return ox.maxsim(queries, documents, document_mask=mask, allow_tf32=options.allow_tf32)

    pools = {"einsum, mask, max, sum": einsum, "the same, with amax": einsum_amax}
    if not options.no_compile:
        torch.compiler.reset()
        pools["the same, compiled"] = torch.compile(einsum, dynamic=False)
    pools[harness.OURS] = ours
    ways = {key: Composition(documents, pool) for key, pool in pools.items()}
    return training_case(ways, queries, options)


def splade(options: Options) -> harness.Case:
    x, weight, lengths = draw(SPLADE, options)
    (hidden, mask), bias = pad(x, lengths), torch.randn_like(weight[:, 0, 0])
    rows, starts = torch.arange(len(x), device=x.device), lengths.cumsum(0) - lengths

    def usual(hidden: Tensor, weight: Tensor) -> Tensor:
        logits = F.linear(hidden, weight, bias).masked_fill(~mask[..., None], -torch.inf)
        return logits.max(1).values

    def unpadded(x: Tensor, weight: Tensor) -> Tensor:
        return F.embedding_bag(rows, F.linear(x, weight), starts, mode="max") + bias

    ours = partial(ox.bag_max_conv, bias=bias, mask=mask, allow_tf32=options.allow_tf32)
    ways = {
        "Linear, mask, max": Composition(hidden, usual),
        "the same, without the padding": Composition(x, unpadded),
        harness.OURS: Composition(hidden, ours),
    }
    return training_case(ways, weight[..., 0], options)


def per_sample_gradients(options: Options) -> harness.Case:
    x, weight, _ = draw(Shape(256 * 4, 50, 50, 64, 128), options)
    samples = x.view(256, 4, 50, 64)

    def loss(weight: Tensor, bags: Tensor) -> Tensor:
        return ox.bag_max_conv(bags, weight, allow_tf32=options.allow_tf32).square().sum()

    def loop() -> list[Tensor]:
        leaves = ([each.detach().requires_grad_() for each in (weight, bags)] for bags in samples)
        found = [torch.autograd.grad(loss(*both), both) for both in leaves]
        return [torch.stack(gradients) for gradients in zip(*found, strict=True)]

    def check(_: str, gradients: list[Tensor]) -> None:
        for gradient, wanted in zip(gradients, loop(), strict=True):
            harness.check_close(gradient, wanted, 0.01)

    mapped = torch.vmap(torch.func.grad(loss, argnums=(0, 1)), in_dims=(None, 0))
    return harness.Case(
        {"a Python loop": loop, harness.OURS: partial(mapped, weight, samples)}, check
    )


CASES: dict[tuple[str, str], Callable[[Options], harness.Case]] = {
    **{
        (kind, shape): partial(layout, kind, shape)
        for kind in ("mask", "sorted-batch", "shuffled-batch")
        for shape in MAIN
    },
    **{("top-16", shape): partial(top_16, shape) for shape in MAIN},
    **{("maxsim", name): partial(maxsim, name) for name in RETRIEVAL},
    ("splade", "8-texts"): splade,
    ("vmap", "256-samples"): per_sample_gradients,
}


def main() -> None:
    parser = harness.parser(__doc__)
    groups, cases = (list(dict.fromkeys(names)) for names in zip(*CASES, strict=True))
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--no-compile", action="store_true", help="skip the torch.compile peer")
    options = parser.parse_args()
    chosen = [key for key in CASES if key[0] in options.groups and key[1] in options.cases]
    if not chosen:
        parser.error("none of those groups has any of those cases")
    harness.run({key: partial(CASES[key], options) for key in chosen}, options)


if __name__ == "__main__":
    main()
