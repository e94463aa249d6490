"""A table's results: a JSON file that grows one cell at a time, so a run can stop and go on."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from benchmarks import harness

FOLDER = Path(__file__).parent / "records"

Protocol = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """One measurement: `key` says which, and `compute` returns its figures."""

    key: dict[str, Any]
    compute: Callable[[], dict[str, Any]]


def _hardware() -> str:
    machine, threads = harness.machine(), torch.get_num_threads()
    processor = f"{machine['cpu']} ({machine['build']['isa']})"
    return f"{processor}, {threads} thread{'s' * (threads > 1)}, torch {machine['torch']}"


def _write(path: Path, results: dict[str, Any]) -> None:
    """One line per cell keeps the diffs readable."""
    header = json.dumps({name: results[name] for name in ("command", "protocol")})
    cells = ",\n".join(json.dumps(cell) for cell in results["cells"])
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(f'{header[:-1]}, "cells": [\n{cells}\n]}}\n')
    partial.replace(path)


def _rounded(figures: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.5g}"))


def fill(path: Path, command: str, protocol: Protocol, cells: Iterable[Cell]) -> None:
    """Compute the cells that `path` lacks, and save after each."""
    protocol = json.loads(json.dumps(protocol))
    results = {"command": command, "protocol": protocol, "cells": []}
    if path.exists():
        results = json.loads(path.read_text())
        if results["protocol"] != protocol:
            raise ValueError(f"{path} comes from another protocol: delete it, or choose --out")
    done = [cell["key"] for cell in results["cells"]]
    for cell in cells:
        if cell.key in done:
            continue
        start = time.process_time()
        figures = _rounded(cell.compute())
        seconds = round(time.process_time() - start, 2)
        results["cells"].append(
            {"key": cell.key, "figures": figures, "cpu_seconds": seconds, "hardware": _hardware()}
        )
        _write(path, results)
        print(f"{cell.key}: {seconds} s", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Results:
    """A stored table. `frame` has a row per cell, with its key and figures as columns."""

    command: str
    hardware: list[str]
    frame: pd.DataFrame

    @classmethod
    def read(cls, path: Path) -> "Results":
        stored = json.loads(path.read_text())
        cells = stored["cells"]
        rows = [cell["key"] | cell["figures"] | {"seconds": cell["cpu_seconds"]} for cell in cells]
        hardware = sorted({cell["hardware"] for cell in cells})
        return cls(stored["command"], hardware, pd.json_normalize(rows))
