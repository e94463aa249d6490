"""The paper's claim that the hinge helps most on small data, with untuned settings."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from experiments import grading
from experiments.baselines.ordinal import CrossEntropy
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from ordinal_ext.training import CNNPOR

FULL = {
    "sets": ["coffee", "red"],
    "size": None,
    "folds": 5,
    "epochs": "auto",
    "rows": [50, 100, 200, 400],
}
TINY = {"sets": ["red"], "size": 100, "folds": 1, "epochs": 2, "rows": [30, 60]}

METHODS = ["cross-entropy", "CNNPOR", "CNNPOR, paper's objective"]


def _measure(
    method: str, default: Callable[[], CNNPOR], train: Examples, test: Examples
) -> dict[str, float]:
    model = default()
    if method == "cross-entropy":
        model = grading.fit_twin(train, model, CrossEntropy)
    elif method != "CNNPOR":
        model = grading.fit_plain(train, **model.get_params() | grading.PAPER_OBJECTIVE)
    return grading.figures(test.y, model.predict(test.x))


def cells(protocol: Protocol) -> Iterator[Cell]:
    for name in protocol["sets"]:
        folds = grading.five_folds(name, protocol["size"])[: protocol["folds"]]
        for fold, (pool, test) in enumerate(folds):
            for rows in protocol["rows"]:
                train = pool.sample(rows, seed=fold)
                settings = {"epochs": protocol["epochs"], "random_state": fold}
                default = cache(partial(grading.fit_plain, train, **settings))
                for method in METHODS:
                    yield Cell(
                        {"set": name, "method": method, "rows": rows, "fold": fold},
                        partial(_measure, method, default, train, test),
                    )
