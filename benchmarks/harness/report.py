"""Runs a benchmark's cases, and prints and stores each result as it comes."""

import argparse
import json
import platform
import re
import statistics
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

import ordinal_ext as ox
from benchmarks.harness.case import OURS, Case, measure
from benchmarks.harness.supervisor import Record, Turns, supervise


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "cpu": model[1] if model else platform.processor(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "torch": torch.__version__,
        "build": ox.build_info(),
    }


def run(cases: Mapping[tuple[str, str], Callable[[], Case]], options: argparse.Namespace) -> None:
    """Builds and measures each `(group, case)`. Exits with an error if ours failed on any."""

    def job(build: Callable[[], Case], turns: Turns) -> Record:
        return measure(build(), turns, options)

    (described,) = supervise([lambda _: machine()], options.patience, OURS)
    results = {
        "benchmark": Path(sys.argv[0]).stem,
        "options": {key: value for key, value in vars(options).items() if key != "json"},
        "machine": described,
        "geometric_means": {},
        "cases": [],
    }
    records = supervise([partial(job, build) for build in cases.values()], options.patience, OURS)
    for (group, name), record in zip(cases, records, strict=True):
        _print_case(f"{group}, {name}", record)
        results["cases"].append({"group": group, "case": name, **record})
        ratios = [case.get("ratio") for case in results["cases"] if case["group"] == group]
        if all(ratios) and len(ratios) == sum(key[0] == group for key in cases):
            results["geometric_means"][group] = round(statistics.geometric_mean(ratios), 3)
        if options.json:
            _write(options.json, results)

    print()
    for group, mean in results["geometric_means"].items():
        print(f"{group}: {mean:.2f}×, as the geometric mean")
    if failures := sum("failed" in case for case in results["cases"]):
        raise SystemExit(f"{failures} of {len(cases)} cases failed")


def _write(path: Path, results: Mapping[str, Any]) -> None:
    """Whole or not at all, since the benchmark may be killed at any moment."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(results, indent=1) + "\n")
    draft.replace(path)


def _print_case(title: str, record: Record) -> None:
    if "failed" in record:
        print(f"\n{title}: FAILED: {record['failed']}")
    if "contenders" in record:
        _print_times(title, record)
    if limit := record.get("limit"):
        peaks = {name: f"{rate / 1e9:.0f}" for name, rate in limit["peaks"].items()}
        print(
            f"  {limit['multiple']} times the least that {limit['bound']} allows, at "
            f"{peaks['bytes']} GB/s, {peaks['float32']} GFLOP/s and {peaks['int8']} GOP/s in int8"
        )
    if "graph" in record:
        _print_times(f"{title}, as a graph", record["graph"])
        for resource, share in record["graph"].get("share_of_peak", {}).items():
            print(f"  {share:.1%} of the GPU's peak {resource}")
    for name, cause in record.get("unavailable", {}).items():
        print(f"  {name} is unavailable: {cause}")
    sys.stdout.flush()


def _print_times(title: str, record: Record) -> None:
    ratio, peer = record["ratio"], record["fastest_peer"]
    print(f"\n{title}: {f'{ratio:.2f}× against {peer}' if ratio else 'no comparison'}")
    print(f"  {'':42}{'ms':>12}{'ratio':>9}{'peak MB':>10}")
    for name, row in record["contenders"].items():
        print(f"  {name:42}{row['ms']:12.3f}{row['ratio']!s:>9}{row.get('peak_mb', '')!s:>10}")
