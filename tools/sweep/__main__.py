"""Builds the bag kernels with other traits, times them, and prints the best for each shape.

It needs nvcc on PATH, a GPU, and the extension built for it, which gives the right answers.
"""

import argparse
import ctypes
import itertools
import json
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.bag_shapes import MAIN, SHAPES
from benchmarks.harness import gpu
from setup import NVCC_FLAGS, Toolkit
from tools.sweep.problem import Problem
from tools.sweep.variants import KERNELS, VARIANTS, Variant

ROOT = Path(__file__).parents[2]
_SHARED_SOURCES = [
    *(f"bag_pool/cuda/{name}.cu" for name in ("prepare", "combine", "sort_terms")),
    "common/cuda/sort.cu",
]
_TOLERANCE = 1e-2  # the slices of a gradient, and so its rounding, depend on the traits


@dataclass(frozen=True)
class Built:
    variant: Variant
    library: ctypes.CDLL
    spills: bool


def build(variants: list[Variant], toolkit: Toolkit, arch: str, folder: Path) -> list[Built]:
    flags = [*NVCC_FLAGS, f"-arch=sm_{arch}", f"-I{ROOT}", f"-I{ROOT / 'csrc'}", "-Xcompiler=-fPIC"]
    libraries = [f"-L{path}" for path in toolkit.folders()[2]]

    def shared_object(source: str) -> str:
        path = str(folder / f"{Path(source).stem}.o")
        toolkit.ask(*flags, "-c", str(ROOT / "csrc" / source), "-o", path)
        return path

    def library(number: int, variant: Variant) -> Built:
        source, path = folder / f"{number}.cu", str(folder / f"{number}.so")
        source.write_text(variant.source())
        link = "-shared", str(source), *objects, *libraries, "-o", path
        log = toolkit.ask(*flags, "-Xptxas=-v", *link)
        return Built(variant, ctypes.CDLL(path), bool(re.search(r"[1-9]\d* bytes spill", log)))

    with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS") or os.cpu_count() or 1)) as pool:
        objects = list(pool.map(shared_object, _SHARED_SOURCES))
        return list(pool.map(library, itertools.count(), variants))


def microseconds(built: Built, problem: Problem) -> float | str:
    """The time of a graph replay with a cold cache, or why there is none."""

    def run() -> None:
        problem.run(
            built.library,
            torch.cuda.current_stream().cuda_stream,
            lambda size: torch.empty(size, dtype=torch.uint8, device="cuda"),
        )

    problem.result.fill_(torch.nan)
    try:
        run()
    except RuntimeError as error:  # such as too little shared memory
        return str(error)
    if not problem.relative_error() < _TOLERANCE:
        return f"wrong, by {problem.relative_error():.1e}"
    replay = gpu.captured(run, torch.cuda.graph_pool_handle())
    return round(1e6 * statistics.median(gpu.seconds(replay, eager=False) for _ in range(5)), 1)


def summary(times: dict[str, float | str]) -> str:
    timed = {traits: value for traits, value in times.items() if isinstance(value, float)}
    shipped = min((value for traits, value in timed.items() if "<T>" in traits), default=torch.nan)
    best = sorted(timed, key=timed.__getitem__)[:1]
    parts = [f"{traits}, {timed[traits]} µs (shipped: {shipped})" for traits in best]
    return "; ".join(parts + [f"{key}: {why}" for key, why in times.items() if key not in timed])


def sweep(built: list[Built], shapes: list[str], deadline: float, report: Path | None) -> None:
    results = {}
    for shape in shapes:
        tensors = [tensor.cuda() for tensor in SHAPES[shape].draw()]
        alike = itertools.groupby(built, lambda b: (b.variant.kernel.name, b.variant.precision))
        for (kernel, precision), group in alike:
            if time.monotonic() > deadline:
                return print(f"The time ran out at {shape}.")
            rivals = list(group)
            problem = Problem(rivals[0].variant, *tensors)
            times = {rival.variant.traits: microseconds(rival, problem) for rival in rivals}
            results[name := f"{shape}, {kernel}, {precision}"] = times
            print(f"{name:44}{summary(times)}", flush=True)
            if report:
                report.write_text(json.dumps(results, indent=1))


def main() -> None:
    kernels = [kernel.name for kernel in KERNELS]
    shapes = [*MAIN, "audio-window-5", "retrieval", "splade", "splade-popular-rows"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", nargs="+", choices=kernels, default=kernels)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=shapes)
    parser.add_argument("--time-limit", type=float, default=540, metavar="SECONDS")
    parser.add_argument("--report", type=Path, help="a JSON file for every variant's time")
    parser.add_argument("--build-only", metavar="ARCH", help="such as 90; needs no GPU")
    options = parser.parse_args()
    deadline = time.monotonic() + options.time_limit
    if not (toolkit := Toolkit.find()):
        parser.error("nvcc is neither on PATH nor under CUDA_HOME")
    if not options.build_only and not torch.cuda.is_available():
        parser.error("no GPU is visible; --build-only needs none")

    arch = options.build_only or "{}{}".format(*torch.cuda.get_device_capability())
    variants = [variant for variant in VARIANTS if variant.kernel.name in options.kernels]
    with tempfile.TemporaryDirectory() as folder:
        built = build(variants, toolkit, arch, Path(folder))
    print(f"Built {len(built)} variants for sm_{arch}.")
    for variant in (each.variant for each in built if each.spills):
        print(f"{variant.kernel.name}, {variant.precision}: {variant.traits} spills registers")
    if not options.build_only:
        sweep(built, options.shapes, deadline, options.report)


if __name__ == "__main__":
    main()
