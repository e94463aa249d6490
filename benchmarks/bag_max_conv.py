"""`bag_max_conv` against every PyTorch composition, and beside the bare product within it."""

import argparse
from functools import lru_cache, partial

import torch
from torch import Tensor

import ordinal_ext as ox
from benchmarks import harness
from benchmarks.bag_compositions import Composition, bare_products, compositions
from benchmarks.bag_shapes import MAIN, SHAPES
from ordinal_ext import reference

GRADIENTS = {"forward": 0, "weight": 1, "both": 2}  # how many, of the weight and then x


@lru_cache(maxsize=1)
def draw(shape: str, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    x, weight, lengths = SHAPES[shape].draw()
    return x.to(device, dtype), weight.to(device, dtype), lengths.to(device)


def least_work(x: Tensor, weight: Tensor, lengths: Tensor, gradients: int) -> harness.Work:
    windows = int((lengths - weight.shape[2]).clamp_min(0).sum()) + len(lengths)
    results = len(lengths) * len(weight) * x.itemsize
    forward, screens = 2 * weight.numel() * windows, weight[0].numel() >= 96 and x.itemsize < 8
    return harness.Work(
        flops=forward + 2 * weight.numel() * gradients * len(lengths),
        int8_flops=forward * screens,
        bytes=x.nbytes + weight.nbytes + results + sum((weight.nbytes, x.nbytes)[:gradients]),
    )


def build(shape: str, gradients: int, options: argparse.Namespace) -> harness.Case:
    device, dtype = harness.configure(options)
    x, weight, lengths = draw(shape, device, dtype)
    upstream = torch.randn(len(lengths), len(weight), device=device, dtype=dtype)

    def step(way: Composition) -> tuple[Tensor, ...]:
        wanted = [weight.requires_grad_(gradients > 0), way.x.requires_grad_(gradients > 1)]
        values = way.pool(way.x, weight)
        found = torch.autograd.grad(values, wanted[:gradients], upstream) if gradients else ()
        return values.detach(), *found

    with harness.without_tf32():
        expected = step(Composition(x, partial(reference.bag_max_conv, lengths=lengths)))
    exact = dtype.itemsize > 2 and not options.allow_tf32

    def check(name: str, results: tuple[Tensor, ...]) -> None:
        harness.check_close(results[0], expected[0], 50 * torch.finfo(dtype).eps if exact else 0.02)
        # Peers lay x out in their own ways. Rounding before the max gives some filters other rows.
        compared = len(results) if name == harness.OURS else 2
        same_rows = exact or (name == harness.OURS and not options.allow_tf32)
        for gradient, wanted in zip(results[1:compared], expected[1:], strict=False):
            harness.check_close(gradient, wanted, 0.03 if same_rows else 0.5)

    precision = {"allow_tf32": True} if options.allow_tf32 else {}
    ways = {harness.OURS: Composition(x, partial(ox.bag_max_conv, lengths=lengths, **precision))}
    ways |= compositions(x, lengths, weight.shape[2], compiled=not options.no_compile)
    return harness.Case(
        {name: partial(step, way) for name, way in ways.items()},
        check,
        yardsticks=bare_products(x.detach(), weight.detach()),
        work=least_work(x, weight, lengths, gradients),
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(MAIN))
    parser.add_argument(
        "--gradients",
        nargs="+",
        choices=GRADIENTS,
        default=["weight", "both"],
        help="the forward pass alone, with the weight's gradient, or with that of x too",
    )
    parser.add_argument("--no-compile", action="store_true", help="skip the torch.compile peer")
    options = parser.parse_args()
    cases = {
        (gradients, shape): partial(build, shape, GRADIENTS[gradients], options)
        for shape in options.shapes
        for gradients in options.gradients
    }
    harness.run(cases, options)


if __name__ == "__main__":
    main()
