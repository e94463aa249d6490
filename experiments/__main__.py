"""Run one table, going on from where it stopped, or rebuild the pages from the results."""

import argparse
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import torch

from experiments import results

TABLES = [
    "small_tables",
    "frozen",
    "knees",
    "grades",
    "ablation",
    "training_size",
    "photos",
    "step_time",
    "bag_folds",
    "bag_splits",
    "bag_ablation",
    "photo_settings",
    "detection",
    "top_pooling",
    "shared_filters",
    "spambase",
    "training_speed",
]
_COMMAND = "python -m experiments"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog=_COMMAND, description=__doc__)
    parser.add_argument("table", choices=[*TABLES, "report"])
    parser.add_argument("--out", type=Path, default=results.FOLDER, help="the results' folder")
    parser.add_argument("--tiny", action="store_true", help="a run of seconds; needs --out")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args(arguments)
    if options.tiny and options.out == results.FOLDER:
        parser.error("--tiny needs --out, to keep it apart from the published results")
    if options.table == "report":
        import_module("experiments.report").update(options.out)
        return
    torch.set_num_threads(options.threads)
    table = import_module(f"experiments.tables.{options.table}")
    protocol = table.TINY if options.tiny else table.FULL
    command = f"{_COMMAND} {options.table}{' --tiny' * options.tiny}"
    results.fill(options.out / f"{options.table}.json", command, protocol, table.cells(protocol))


if __name__ == "__main__":
    main()
