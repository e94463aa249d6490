"""ConvMPT's defaults, with one setting changed at a time, beside the logistic loss."""

from collections.abc import Callable, Iterator
from functools import partial

from experiments import ranking
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from experiments.selection import describe

FULL = {
    "sets": {
        "caltech": {"size": None, "window": 1},
        "semeval": {"size": 3300, "window": 3},
        "digits": {"size": 3300, "window": 9},
    },
    "folds": 4,
    "rounds": "auto",
    "epochs": 20,
}
TINY = {"sets": {"musk": {"size": None, "window": 1}}, "folds": 1, "rounds": 2, "epochs": 2}

CHANGES = [
    {},
    {"C2": 5},
    {"C2": 0.05},
    {"filters": 256},
    {"solver": "minibatch"},
    {"solver": "minibatch", "top_k": 5},
]


def _measure(fit: Callable, train: Examples, held_out: Examples) -> dict[str, float]:
    model = fit(train)
    return ranking.evaluate(model, held_out) | {"training": ranking.merit(model, train)}


def cells(protocol: Protocol) -> Iterator[Cell]:
    methods = {
        name: fit for name, _, fit in ranking.methods(protocol["rounds"], protocol["epochs"])
    }
    fits = {describe(change): partial(methods["ConvMPT"], **change) for change in CHANGES}
    fits["logistic loss"] = methods["network, logistic loss"]
    for name, setup in protocol["sets"].items():
        bags, _ = ranking.SETS[name](setup["size"]).split(10)
        for fold in range(protocol["folds"]):
            train, held_out = bags.split(4, fold)
            for label, fit in fits.items():
                fold_fit = partial(fit, seed=fold, window=setup["window"])
                yield Cell(
                    {"set": name, "method": label, "fold": fold},
                    partial(_measure, fold_fit, train, held_out),
                )
