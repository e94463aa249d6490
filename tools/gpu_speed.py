"""The benchmarks that the GPU check runs, and the floors that their ratios are held against."""

import statistics
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tools.steps import Step, Steps

PATIENCE = 25  # seconds for one call of a contender


@dataclass(frozen=True)
class Benchmark:
    name: str
    command: str  # a module of benchmarks/, and its options
    rehearsal: str  # further options, which make it small
    floor: float | None = None  # for each group of cases, in eager mode
    summarise: Callable[[Iterable[float]], float] = statistics.geometric_mean

    def step(self, device: str, *options: str, **settings: Any) -> Step:
        module, *own = self.command.split()
        command = [sys.executable, "-m", f"benchmarks.{module}", *own, "--device", device]
        command += ["--rounds", "5", "--patience", str(PATIENCE), *options]
        if device == "cpu":
            command += ["--rounds", "1", *self.rehearsal.split()]
        settings = {"name": self.name, "may_time_out": not self.floor} | settings
        return Step(command=command, json_option=True, **settings)


_SMALL_BAGS = "--shapes small-batch --no-compile"
_SMALL_LOSSES = "--sizes 96 --tasks 1 --top-k 5 --no-compile"
_LARGE_SHAPES = "splade splade-popular-rows reranking point-clouds"
_LARGE_BAGS = f"--shapes {_LARGE_SHAPES} --gradients both --no-compile"
_SMALL_USES = "--groups mask maxsim --cases audio 8-candidates"
# Those with floors come first, in case time runs out.
BENCHMARKS = [
    Benchmark("bags, bfloat16", "bag_max_conv --dtype bfloat16", _SMALL_BAGS, 2),
    Benchmark("bags, float32", "bag_max_conv", _SMALL_BAGS, 2),
    Benchmark("losses", "losses", _SMALL_LOSSES, 3, min),
    Benchmark("hinge", "adjacent_rank_hinge", "--sizes 96", 3, min),
    Benchmark("bags, TF32", "bag_max_conv --allow-tf32 --gradients both", _SMALL_BAGS),
    Benchmark("Triton peers, bfloat16", "triton_peers --dtype bfloat16", "--models tiny"),
    Benchmark("search", "search --cases rerank-100 rerank-1000 search-1", "--cases rerank-100"),
    Benchmark("uses, bfloat16", "bag_uses --dtype bfloat16 --no-compile", _SMALL_USES),
    Benchmark("large bags, bfloat16", f"bag_max_conv --dtype bfloat16 {_LARGE_BAGS}", _SMALL_BAGS),
]


def first_runs(device: str) -> list[Step]:
    """Runs whose times do not count. They check the answers, and fill `torch.compile`'s cache."""
    options = "--rounds", "1", "--patience", "120"
    return [
        benchmark.step(device, *options, name=f"first run of {benchmark.name}", may_time_out=True)
        for benchmark in BENCHMARKS
    ]


def measure_speed(steps: Steps, device: str) -> None:
    """One at a time. Each may take most of the time that is left, and the last all of it."""
    for benchmark in BENCHMARKS:
        steps.run(benchmark.step(device), share=1 if benchmark is BENCHMARKS[-1] else 0.6)


def summary(steps: Steps) -> dict[str, dict[str, Any]]:
    """For each group of cases so far, its ratio against the fastest composition, and its floor."""
    speed = {}
    for benchmark in BENCHMARKS:
        record = steps.records.get(benchmark.name, {})
        cases = (record.get("result") or {}).get("cases", [])
        for group in dict.fromkeys(case["group"] for case in cases):
            own = [case for case in cases if case["group"] == group]
            eager = _ratio(benchmark, own)
            whole = record["status"] == "passed"
            speed[f"{benchmark.name}: {group}"] = {
                "cases": [case["case"] for case in own],
                "eager": eager,
                "graph": _ratio(benchmark, [case.get("graph", {}) for case in own]),
                "floor": benchmark.floor,
                "met": benchmark.floor and whole and (eager or 0) >= benchmark.floor,
                "unavailable": _peers(own, "unavailable"),
                "not_installed": _peers(own, "not_installed"),
            }
    return speed


def _peers(cases: list[dict[str, Any]], key: str) -> list[str]:
    return sorted({peer for case in cases for peer in case.get(key, ())})


def _ratio(benchmark: Benchmark, cases: list[dict[str, Any]]) -> float | None:
    ratios = [case.get("ratio") for case in cases]
    return round(benchmark.summarise(ratios), 2) if all(ratios) else None
