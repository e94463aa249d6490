"""The forward pass of `bag_max_conv` against the bare float32 matrix product that it contains.

It also times the op with screening off and without AMX. The `real-*` inputs need `[vision]` and the
Caltech photos.
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import ordinal_ext as ox
from benchmarks import harness
from benchmarks.bag_compositions import bare_products
from benchmarks.bag_shapes import SHAPES
from ordinal_ext import _native

Input = tuple[Tensor, Tensor, Tensor]  # packed rows, filters [m, d, 1] and lengths


def image_with(change: Callable[[Tensor], Tensor]) -> Input:
    x, weight, lengths = SHAPES["image"].draw()
    return change(x), weight, lengths


def resnet_patches(stage: int) -> Input:
    """Patch features as the network gives them, with filters that ConvMPT trained on them."""
    from experiments.datasets import caltech
    from ordinal_ext.training import ConvMPT

    photos = caltech(300, stage)
    model = ConvMPT(filters=256, max_iter=30, random_state=0, device="cpu").fit(
        list(photos.x), photos.y
    )
    # The filters were trained on scaled rows; this gives them the same winners on the raw ones.
    weight = torch.from_numpy(model.filters_) / model.network_.scale.scale[:, None]
    bags = [torch.from_numpy(bag) for bag in photos.x]
    return torch.cat(bags), weight.float(), torch.tensor([len(bag) for bag in bags])


_GAUSSIAN = "image slide points one-bag many-filters deep retrieval retrieval-ragged seven-tokens"
SYNTHETIC: dict[str, Callable[[], Input]] = {
    **{name: SHAPES[name].draw for name in _GAUSSIAN.split()},
    "common-offset": partial(image_with, lambda x: x + 100),
    "equal-rows": partial(image_with, lambda x: x[:1].repeat(len(x), 1)),
}
INPUTS = SYNTHETIC | {f"real-stage-{stage}": partial(resnet_patches, stage) for stage in (3, 4)}


def build(name: str, options: argparse.Namespace) -> harness.Case:
    harness.configure(options)
    x, weight, lengths = INPUTS[name]()

    def pool(product: str) -> tuple[Tensor, Tensor]:
        _native.use_screening(product)
        return ox.bag_max_conv(x, weight, lengths=lengths, return_indices=True)

    products, yardsticks = bare_products(x, weight), {"screening off": partial(pool, "off")}
    yardsticks["without AMX"] = partial(pool, "without-amx")
    plain = pool("off")
    maxima = [bag.amax(0) for bag in products["bare torch.mm"]().split(lengths.tolist())]
    harness.check_close(plain[0], torch.stack(maxima), 1e-5)

    # The share of responses computed in float does not depend on the processor.
    in_float = {}
    for product in ("best", "int16", "portable-int8"):
        _native._C.take_screen_counts()
        if not all(map(torch.equal, pool(product), plain)):
            raise ValueError(f"screening with the {product} product changed a result")
        screened, recomputed = _native._C.take_screen_counts()
        in_float[product] = round(1 - (screened - recomputed) / (len(x) * len(weight)), 5)

    print(f"\n{name}: the shares in float are {in_float}", flush=True)
    contenders = {harness.OURS: partial(pool, "best"), **products}
    return harness.Case(contenders, yardsticks=yardsticks, notes={"share_in_float": in_float})


def build_top_k(name: str, k: int, options: argparse.Namespace) -> harness.Case:
    harness.configure(options)
    x, weight, lengths = INPUTS[name]()

    def pool(product: str) -> Tensor:
        _native.use_screening(product)
        return ox.bag_topk_conv(x, weight, k=k, lengths=lengths)

    plain = pool("off")
    return harness.Case(
        {harness.OURS: partial(pool, "best"), "screening off": partial(pool, "off")},
        lambda _, values: harness.check_close(values, plain, 0),
    )


def main() -> None:
    parser = harness.parser(__doc__, any_device=False)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(SYNTHETIC))
    parser.add_argument("--k", nargs="+", type=int, help="time the top k, screened and not")
    options = parser.parse_args()
    cases = {("forward", name): partial(build, name, options) for name in options.inputs}
    if options.k:
        cases = {
            (f"k={k}", name): partial(build_top_k, name, k, options)
            for k in options.k
            for name in options.inputs
        }
    harness.run(cases, options)


if __name__ == "__main__":
    main()
