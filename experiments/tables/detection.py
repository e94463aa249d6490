"""Diseased coffee leaves against healthy ones, on the five folds' out-of-fold margins together."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from experiments import datasets, detection
from experiments.results import Cell, Protocol
from experiments.selection import Settings, describe

# Method, stage, settings and seeds. But for the paper's max, the settings are the method's best at
# that stage in `photo_settings`. The first entry is what ConvMPT does with photos by default.
FULL = {
    "size": None,
    "runs": [
        ("ConvMPT", 3, {"pool_top": 16}, 3),
        ("ABMIL", 3, {"lr": 0.003, "epochs": 16}, 3),
        ("logistic regression", 3, {"C": 1}, 1),
        ("ConvMPT", 3, {"pool_top": 1}, 1),
    ],
}
TINY = {
    "size": 100,
    "runs": [("ConvMPT", 4, {"max_iter": 2}, 1), ("ABMIL", 4, {"lr": 0.01, "epochs": 2}, 1)],
}


def _measure(
    size: int | None, method: str, stage: int, settings: Settings, seed: int
) -> dict[str, Any]:
    leaves = datasets.coffee_patches(size, stage)
    margins = np.empty(len(leaves))
    for fold in np.unique(leaves.fold):
        train, test = leaves.shipped_split(fold)
        margins[leaves.fold == fold] = detection.METHODS[method](train, test, seed, **settings)
    others = ~np.isin(leaves.fold, detection.CHOOSING_FOLDS)
    untouched = detection.figures(leaves.y[others], margins[others])
    return detection.figures(leaves.y, margins) | {"untouched": untouched}


def cells(protocol: Protocol) -> Iterator[Cell]:
    for method, stage, settings, seeds in protocol["runs"]:
        key = {"method": method, "stage": stage, "setting": describe(settings)}
        for seed in range(seeds):
            measure = partial(_measure, protocol["size"], method, stage, settings, seed)
            yield Cell(key | {"seed": seed}, measure)
