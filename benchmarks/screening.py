"""The forward pass of `bag_max_conv` against the bare float32 matrix product that it contains.

It also times the op with screening off and without AMX, and on the retrieval shapes `maxsim-cpu`,
if the `bench` group is installed. The `real-*` inputs need `[vision]` and the Caltech photos.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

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
    from benchmarks.experiments.datasets import caltech
    from ordinal_ext.training import ConvMPT

    photos = caltech(300, stage)
    model = ConvMPT(filters=256, max_iter=30, random_state=0, device="cpu").fit(
        list(photos.x), photos.y
    )
    # The filters were trained on scaled rows; this gives them the same winners on the raw ones.
    weight = torch.from_numpy(model.filters_) / model.network_.scale.scale[:, None]
    bags = [torch.from_numpy(bag) for bag in photos.x]
    return torch.cat(bags), weight.float(), torch.tensor([len(bag) for bag in bags])


# Late-interaction retrieval. maxsim-cpu 0.1.0's wheel has no BLAS, and crashes on larger shapes.
MAXSIM_INPUTS = ("retrieval", "retrieval-ragged")
SYNTHETIC: dict[str, Callable[[], Input]] = {
    **{
        name: SHAPES[name].draw
        for name in ("image", "slide", "points", "one-bag", "many-filters", "deep")
    },
    **{name: SHAPES[name].draw for name in MAXSIM_INPUTS},
    "common-offset": partial(image_with, lambda x: x + 100),
    "equal-rows": partial(image_with, lambda x: x[:1].repeat(len(x), 1)),
}
INPUTS = SYNTHETIC | {f"real-stage-{stage}": partial(resnet_patches, stage) for stage in (3, 4)}


def maxsim(x: Tensor, filters: Tensor, lengths: Tensor) -> Callable[[], Any]:
    """It gives only each bag's sum over the filters, with no winners and no gradient."""
    import maxsim_cpu

    if lengths.min() == lengths.max():
        return partial(
            maxsim_cpu.maxsim_scores, filters.numpy(), x.view(len(lengths), -1, x.shape[1]).numpy()
        )
    return partial(
        maxsim_cpu.maxsim_scores_variable,
        filters.numpy(),
        [bag.numpy() for bag in x.split(lengths.tolist())],
    )


def build(name: str, options: argparse.Namespace) -> harness.Case:
    harness.configure(options)
    x, weight, lengths = INPUTS[name]()
    filters = weight[..., 0]

    def pool(product: str) -> tuple[Tensor, Tensor]:
        _native.use_screening(product)
        return ox.bag_max_conv(x, weight, lengths=lengths, return_indices=True)

    products, yardsticks = bare_products(x, weight), {"screening off": partial(pool, "off")}
    yardsticks["without AMX"] = partial(pool, "without-amx")
    plain = pool("off")
    maxima = [bag.amax(0) for bag in products["bare torch.mm"]().split(lengths.tolist())]
    harness.check_close(plain[0], torch.stack(maxima), 1e-5)
    if name in MAXSIM_INPUTS and find_spec("maxsim_cpu"):
        yardsticks["maxsim-cpu"] = maxsim(x, filters, lengths)
        harness.check_close(torch.as_tensor(yardsticks["maxsim-cpu"]()), plain[0].sum(1), 1e-3)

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


def main() -> None:
    parser = harness.parser(__doc__, any_device=False)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(SYNTHETIC))
    options = parser.parse_args()
    for variable in (
        "RAYON_NUM_THREADS",
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
    ):  # maxsim-cpu's
        os.environ[variable] = str(options.threads)
    cases = {("forward", name): partial(build, name, options) for name in options.inputs}
    harness.run(cases, options)


if __name__ == "__main__":
    main()
