"""ConvMPT against its baselines in the paper's ten-fold cross-validation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from experiments import ranking
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from experiments.selection import Settings, choose

FULL = {
    "sets": {
        "musk": {"size": None, "window": 1},
        "digits": {"size": 4400, "window": 9},
        "semeval": {"size": 3300, "window": 3},
        "caltech": {"size": None, "window": 1},
    },
    "folds": 10,
    "rounds": "auto",
    "epochs": 20,
    "candidates": {
        "ConvMPT": [{"C2": 0.5}, {"C2": 0.05}],
        "network": [{"lr": 0.01}, {"lr": 0.003}],
        "linear": [{"C": 100}, {"C": 1}],
    },
}
TINY = FULL | {
    "sets": {"musk": {"size": None, "window": 1}, "caltech": {"size": 200, "window": 1}},
    "folds": 1,
    "rounds": 2,
    "epochs": 2,
}


def measure(
    fit: Callable, candidates: list[Settings], train: Examples, test: Examples
) -> dict[str, Any]:
    chosen, merits = choose(fit, candidates, ranking.merit, train)
    return ranking.evaluate(fit(train, **chosen), test) | {"chosen": chosen, "validation": merits}


def cells(protocol: Protocol) -> Iterator[Cell]:
    for name, setup in protocol["sets"].items():
        bags = ranking.SETS[name](setup["size"])
        for fold in range(protocol["folds"]):
            train, test = bags.split(10, fold)
            for method, family, fit in ranking.methods(protocol["rounds"], protocol["epochs"]):
                shape = {} if family == "linear" else {"window": setup["window"]}
                fold_fit = partial(fit, seed=fold, **shape)
                yield Cell(
                    {"set": name, "method": method, "fold": fold},
                    partial(measure, fold_fit, protocol["candidates"][family], train, test),
                )
