"""CNNPOR's defaults, with one setting changed at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from scipy.stats import spearmanr

from experiments import grading
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from experiments.selection import describe

FULL = {"sets": ["red", "coffee"], "size": None, "folds": 5, "epochs": "auto"}
TINY = {"sets": ["red"], "size": 100, "folds": 1, "epochs": 2}

CHANGES = [
    {},
    {"C": 0},
    {"C": 0.1},
    {"C": 10},
    {"per_rank": 0},
    {"per_rank": 16},
    {"pairs": "aligned"},
]


def _measure(train: Examples, test: Examples, **settings: Any) -> dict[str, float]:
    predicted, _, scores = grading.fit_plain(train, **settings).predict_all(test.x)
    return grading.figures(test.y, predicted) | {"spearman": spearmanr(test.y, scores).statistic}


def cells(protocol: Protocol) -> Iterator[Cell]:
    for name in protocol["sets"]:
        folds = grading.five_folds(name, protocol["size"])[: protocol["folds"]]
        for fold, (train, test) in enumerate(folds):
            for change in CHANGES:
                settings = {"epochs": protocol["epochs"], "random_state": fold, **change}
                yield Cell(
                    {"set": name, "method": describe(change), "fold": fold},
                    partial(_measure, train, test, **settings),
                )
