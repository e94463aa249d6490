"""One bank of filters for all classes against the paper's one model per class."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from experiments import ranking
from experiments.datasets import Examples
from experiments.results import Cell, Protocol

FULL = {"windows": {"digits": 9, "semeval": 3}, "size": 880, "folds": 3, "rounds": 60}
TINY = {"windows": {"digits": 3}, "size": 150, "folds": 1, "rounds": 2}


def _shared(train: Examples, test: Examples, **settings: int) -> dict[str, Any]:
    model = ranking.fit_convmpt(train, **settings)
    return ranking.evaluate(model, test) | {"objective": [r["objective"] for r in model.history_]}


def _per_class(train: Examples, test: Examples, **settings: int) -> dict[str, Any]:
    tasks = [replace(train, y=(train.y == label).astype(int)) for label in np.unique(train.y)]
    models = [ranking.fit_convmpt(task, **settings) for task in tasks]
    scores = np.column_stack([model.decision_function(list(test.x)) for model in models])
    objective = np.sum([[r["objective"] for r in model.history_] for model in models], axis=0)
    return ranking.figures(test.y, scores) | {"objective": objective.tolist()}


def cells(protocol: Protocol) -> Iterator[Cell]:
    for name, window in protocol["windows"].items():
        bags = ranking.SETS[name](protocol["size"])
        for fold in range(protocol["folds"]):
            settings = {"seed": fold, "max_iter": protocol["rounds"], "window": window}
            for method, measure in {"shared": _shared, "one model per class": _per_class}.items():
                yield Cell(
                    {"set": name, "method": method, "fold": fold},
                    partial(measure, *bags.split(3, fold), **settings),
                )
