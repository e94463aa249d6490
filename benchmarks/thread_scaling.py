"""What `bag_max_conv` with its weight gradient gains from more threads, beside `torch.mm`."""

import argparse
from collections.abc import Callable
from functools import partial

import torch

import ordinal_ext as ox
from benchmarks import harness
from benchmarks.bag_shapes import MAIN, SHAPES


def on_threads(threads: int, call: Callable[[], object]) -> None:
    torch.set_num_threads(threads)
    call()


def build(name: str, options: argparse.Namespace) -> harness.Case:
    x, weight, lengths = SHAPES[name].draw()
    upstream, responses = torch.randn(len(lengths), len(weight)), torch.empty(len(x), len(weight))
    product = partial(torch.mm, x, weight[..., 0].clone().T, out=responses)
    weight.requires_grad_()

    def step() -> None:
        torch.autograd.grad(ox.bag_max_conv(x, weight, lengths=lengths), weight, upstream)

    return harness.Case(
        {
            harness.OURS: partial(on_threads, options.threads, step),
            "one thread": partial(on_threads, 1, step),
        },
        yardsticks={
            "torch.mm": partial(on_threads, options.threads, product),
            "torch.mm, one thread": partial(on_threads, 1, product),
        },
    )


def main() -> None:
    parser = harness.parser(__doc__, any_device=False)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=[*MAIN, "one-bag"])
    parser.set_defaults(threads=2)
    options = parser.parse_args()
    harness.run({("gain", name): partial(build, name, options) for name in options.shapes}, options)


if __name__ == "__main__":
    main()
