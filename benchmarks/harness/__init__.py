"""What the benchmarks share. Each builds its `Case`s, and hands them to `run`."""

from benchmarks.harness.case import OURS, Case, check_close
from benchmarks.harness.limits import Work
from benchmarks.harness.memory import peak_megabytes
from benchmarks.harness.options import configure, parser, without_tf32
from benchmarks.harness.report import machine, run
from benchmarks.harness.timing import time_side_by_side

__all__ = [
    "OURS",
    "Case",
    "Work",
    "check_close",
    "configure",
    "machine",
    "parser",
    "peak_megabytes",
    "run",
    "time_side_by_side",
    "without_tf32",
]
