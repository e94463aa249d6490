"""CNNPOR against its baselines, on frozen features of the coffee leaves and on both wines."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from experiments import grading
from experiments.baselines.ordinal import Coral, Corn, CrossEntropy, Niu, RedSVM
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from experiments.selection import choose
from ordinal_ext import metrics
from ordinal_ext.training import CNNPOR

# `factors` strengthen the regularisation: they multiply CNNPOR's default weight decay, for every
# network, and divide the SVM's C of 3.
FULL = {"size": None, "folds": 5, "epochs": "auto", "factors": [1, 3, 0.3]}
TINY = {"size": 100, "folds": 1, "epochs": 2, "factors": [1, 3]}

_HEADS = {"cross-entropy": CrossEntropy, "Niu et al.": Niu, "CORAL": Coral, "CORN": Corn}
_OBJECTIVES = {"CNNPOR": {}, "CNNPOR, paper's objective": grading.PAPER_OBJECTIVE}
METHODS = [*_HEADS, "RED-SVM", *_OBJECTIVES]


def _fit(method: str, default: CNNPOR, train: Examples, factor: float) -> Any:
    if method == "RED-SVM":
        return RedSVM(train.x, train.y, C=3 / factor)
    decay = {"weight_decay": factor * default.settings_["weight_decay"]}
    if method in _HEADS:
        return grading.fit_twin(train, default, _HEADS[method], **decay)
    return grading.fit_plain(train, **default.get_params() | _OBJECTIVES[method] | decay)


def _merit(model: Any, rows: Examples) -> float:
    return -metrics.mae(rows.y, model.predict(rows.x))


def _cut_rank_score(model: CNNPOR, train: Examples, test: Examples) -> np.ndarray:
    """Grades from `rank_score` alone, cut where the training rows keep their grades' shares."""
    grades, counts = np.unique(train.y, return_counts=True)
    cuts = np.sort(model.rank_score(train.x))[counts.cumsum()[:-1]]
    return grades[np.searchsorted(cuts, model.rank_score(test.x))]


def _measure(
    method: str, default: Callable[[], CNNPOR], train: Examples, test: Examples, factors: list
) -> dict[str, Any]:
    fit = partial(_fit, method, default())
    chosen, merits = choose(fit, [{"factor": factor} for factor in factors], _merit, train)
    model = fit(train, **chosen)
    figures = grading.figures(test.y, model.predict(test.x))
    if method == "CNNPOR":
        figures["training_mae"] = metrics.mae(train.y, model.predict(train.x))
        figures["score cut"] = grading.figures(test.y, _cut_rank_score(model, train, test))
        figures["median"] = grading.figures(
            test.y, model.set_params(decode="median").predict(test.x)
        )
    elif method == "cross-entropy":
        median = (model.logits(test.x).softmax(1).cumsum(1) < 0.5).sum(1)
        figures["median"] = grading.figures(test.y, median.numpy())
    return figures | {"chosen": chosen, "validation": merits}


def cells(protocol: Protocol) -> Iterator[Cell]:
    for name in grading.SETS:
        folds = grading.five_folds(name, protocol["size"])[: protocol["folds"]]
        for fold, (train, test) in enumerate(folds):
            settings = {"epochs": protocol["epochs"], "random_state": fold}
            default = cache(partial(grading.fit_plain, train, **settings))
            for method in METHODS:
                yield Cell(
                    {"set": name, "method": method, "fold": fold},
                    partial(_measure, method, default, train, test, protocol["factors"]),
                )
