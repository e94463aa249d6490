"""Both recipes against ordinal logistic regression and boosted trees, on public graded tables."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from experiments import datasets, grading
from experiments.baselines.tables import BASELINES
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from ordinal_ext.training import CNNPOR

FULL = {
    "sets": ["red", "white", "diabetes", "anes96", "ERA", "ESL", "LEV", "SWD"],
    "size": None,
    "seeds": 3,
    "folds": 3,
    "epochs": "auto",
}
TINY = {"sets": ["diabetes"], "size": 100, "seeds": 1, "folds": 2, "epochs": 2}

_RECIPES = {"CNNPOR": "auto", "CNNPOR, plain": "plain"}


def _measure(method: str, rows: Examples, seed: int, folds: int, epochs: Any) -> dict[str, Any]:
    """Every row is graded by the model of the other folds, and all are judged together."""
    grades, seconds = np.arange(rows.y.max() + 1), 0.0
    truth, probabilities = [], []
    for fold in range(folds):
        (train, test), start = rows.split(folds, fold, seed), time.process_time()
        if method in BASELINES:
            model = BASELINES[method](train.x, train.y, seed)
        else:
            settings = {"recipe": _RECIPES[method], "epochs": epochs, "random_state": seed}
            model = grading.fit_cnnpor(train, **settings)
        seconds += time.process_time() - start
        truth.append(test.y)
        probabilities.append(model.predict_proba(test.x) @ (model.classes_[:, None] == grades))
    found = grading.judge(np.concatenate(truth), np.concatenate(probabilities), grades)
    return found | {"size": len(rows), "fit_seconds": seconds / folds}


def cells(protocol: Protocol) -> Iterator[Cell]:
    CNNPOR(epochs=1).fit([[0], [1]], [0, 1])  # A process's first fit also pays for imports.
    for seed in range(protocol["seeds"]):
        for name in protocol["sets"]:
            rows = datasets.graded_table(name, protocol["size"])
            for method in (*BASELINES, *_RECIPES):
                yield Cell(
                    {"set": name, "method": method, "seed": seed},
                    partial(_measure, method, rows, seed, protocol["folds"], protocol["epochs"]),
                )
