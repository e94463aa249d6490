"""Times `bag_max_conv` and its gradients on the five shapes, in two builds by turns.

Each folder holds a built `ordinal_ext`. It fails if the second is over 15% slower on some shape.
"""

import argparse
import os
import subprocess
import sys
from functools import lru_cache, partial
from pathlib import Path

import torch

import ordinal_ext as ox
from benchmarks.bag_shapes import MAIN
from benchmarks.harness.timing import host_seconds, time_by_turns

MOST_SLOWER = 1.15


def serve() -> None:
    """Answers each shape's name on standard input with one sample of its seconds."""
    torch.set_num_threads(1)
    draw = lru_cache(1)(lambda shape: MAIN[shape].draw())

    def step(x: torch.Tensor, weight: torch.Tensor, lengths: torch.Tensor) -> None:
        leaves = x.requires_grad_(), weight.requires_grad_()
        torch.autograd.grad(ox.bag_max_conv(*leaves, lengths=lengths).sum(), leaves)

    for line in sys.stdin:
        print(host_seconds(partial(step, *draw(line.strip()))), flush=True)


def start(folder: Path) -> subprocess.Popen[str]:
    path = os.pathsep.join(map(str, (folder.resolve(), Path(__file__).parents[1])))
    return subprocess.Popen(
        [sys.executable, "-c", "from tools.compare_builds import serve; serve()"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(server: subprocess.Popen[str], shape: str) -> float:
    print(shape, file=server.stdin, flush=True)
    return float(server.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs=2, type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    ratios = []
    print(f"{'':8}{'first, ms':>12}{'second, ms':>12}{'ratio':>8}")
    with start(options.folders[0]) as one, start(options.folders[1]) as other:
        for shape in MAIN:
            calls = {"first": partial(ask, one, shape), "second": partial(ask, other, shape)}
            times = time_by_turns(calls, options.rounds, lambda call: call(), lambda _, get: get())
            first, second = times.values()
            ratios.append(second / first)
            print(f"{shape:8}{1e3 * first:12.2f}{1e3 * second:12.2f}{ratios[-1]:8.2f}")
    raise SystemExit(max(ratios) > MOST_SLOWER)


if __name__ == "__main__":
    main()
