"""`solve_top_push` from a cold start, in multiples of one float64 product XᵀX of its features."""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

import ordinal_ext as ox
from benchmarks import harness

Array = NDArray[Any]
SIZES = ["10000x16", "40000x16", "300000x16", "10000x128", "100000x128", "10000x512"]


@dataclass(frozen=True)
class Problem:
    """Two Gaussian classes, whose means are `distance` apart until `change` has been applied."""

    distance: float = 4
    positives: float = 0.5
    wrong_labels: float = 0
    copies: int = 1  # of each row
    change: Callable[[Array], Array] = lambda x: x
    C1: float = 1

    def draw(self, rows: int, columns: int, seed: int) -> tuple[Array, Array]:
        random, rows = np.random.default_rng(seed), rows // self.copies
        labels = random.random(rows) < self.positives
        x = random.normal(size=(rows, columns)) + self.distance / columns**0.5 * labels[:, None]
        labels ^= random.random(rows) < self.wrong_labels
        return np.tile(self.change(x), (self.copies, 1)), np.tile(labels, self.copies)


PROBLEMS = {
    "distance-2": Problem(distance=2),
    "distance-2.8": Problem(distance=8**0.5),
    "distance-4": Problem(),
    "distance-5": Problem(distance=5),
    "distance-7": Problem(distance=7),
    "small-C1": Problem(C1=1e-3),
    "large-C1": Problem(distance=4.5, C1=1e4),
    "few-positives": Problem(distance=4.5, positives=0.02),
    "few-negatives": Problem(distance=3.3, positives=0.98),
    "wrong-labels": Problem(distance=8, wrong_labels=0.01),
    "repeated-rows": Problem(copies=10),
    "small-integers": Problem(distance=4.5, change=np.round),
    "large-values": Problem(distance=4.5, change=lambda x: 1e3 * x + 1e5),
    "uneven-scales": Problem(distance=5, change=lambda x: x * np.logspace(-3, 3, x.shape[1])),
    "correlated": Problem(distance=5, change=lambda x: x.cumsum(1)),
}


def multiple(problem: Problem, size: str, seed: int, rounds: int) -> tuple[float, float]:
    """The solver's seconds, and their ratio to those of the faster library's product."""
    rows, columns = map(int, size.split("x"))
    x, labels = problem.draw(rows, columns, seed)
    tensor = torch.from_numpy(x)
    calls = {
        harness.OURS: lambda: ox.solve_top_push(x, labels, C1=problem.C1),
        "numpy": lambda: x.T @ x,
        "torch": lambda: tensor.T @ tensor,
    }
    seconds = harness.time_side_by_side(calls, rounds)
    ours = seconds.pop(harness.OURS)
    return ours, ours / min(seconds.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="ROWSxCOLUMNS")
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=1, help="samples for each seed")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args()
    threadpool_limits(1)
    torch.set_num_threads(1)

    cases = []
    for size in options.sizes:
        print(f"\n{size:16}{'slowest seed, ms':>18}{'× XᵀX':>8}")
        for name in options.problems:
            seeds = range(options.seeds)
            runs = [multiple(PROBLEMS[name], size, seed, options.rounds) for seed in seeds]
            seconds, ratio = (max(column) for column in zip(*runs, strict=True))
            print(f"{name:16}{seconds * 1e3:18.1f}{ratio:8.0f}", flush=True)
            cases.append({"group": size, "case": name, "ms": seconds * 1e3, "multiple": ratio})
    if options.json:
        results = {"benchmark": "top_push", "machine": harness.machine(), "cases": cases}
        options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
