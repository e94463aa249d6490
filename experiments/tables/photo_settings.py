"""The backbone's stage and one setting of each method, compared on validation photos."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from experiments import datasets, detection, ranking
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from experiments.selection import Settings, describe

FULL = {
    "size": None,
    "folds": 3,
    "sets": {
        "coffee": {"stages": [3, 4, 2], "methods": list(detection.METHODS)},
        "caltech": {"stages": [3, 4], "methods": ["ConvMPT"]},
    },
    "candidates": {
        "ConvMPT": [{"pool_top": top} for top in (1, 4, 16)],
        "ABMIL": [{"lr": lr} for lr in (0.001, 0.003, 0.01)],
        "logistic regression": [{"C": C} for C in (0.01, 0.1, 1)],
    },
    "budgets": {"ConvMPT": {}, "ABMIL": {"epochs": 16}, "logistic regression": {}},
}
TINY = FULL | {
    "size": 100,
    "folds": 1,
    "sets": {"coffee": {"stages": [4], "methods": list(detection.METHODS)}},
    "budgets": FULL["budgets"] | {"ConvMPT": {"max_iter": 2}, "ABMIL": {"epochs": 2}},
}


def _choosing_photos(name: str, size: int | None, stage: int) -> Examples:
    if name == "caltech":
        return datasets.caltech(size, stage).split(10)[0]
    leaves = datasets.coffee_patches(size, stage)
    return leaves[np.isin(leaves.fold, detection.CHOOSING_FOLDS)]


def _measure(method: str, photos: Examples, fold: int, settings: Settings) -> dict[str, float]:
    train, held_out = photos.split(3, fold)
    return ranking.figures(held_out.y, detection.METHODS[method](train, held_out, fold, **settings))


def cells(protocol: Protocol) -> Iterator[Cell]:
    for name, setup in protocol["sets"].items():
        for stage in setup["stages"]:
            photos = _choosing_photos(name, protocol["size"], stage)
            for method in setup["methods"]:
                key = {"set": name, "method": method, "stage": stage}
                for choice, fold in product(
                    protocol["candidates"][method], range(protocol["folds"])
                ):
                    settings = choice | protocol["budgets"][method]
                    yield Cell(
                        key | {"setting": describe(choice), "fold": fold},
                        partial(_measure, method, photos, fold, settings),
                    )
