"""ConvMPT with each `pool_top` beside the logistic loss, on the ten folds of caltech."""

from collections.abc import Iterator
from functools import partial

from experiments import datasets, ranking
from experiments.results import Cell, Protocol
from experiments.selection import describe
from experiments.tables import bag_folds

FULL = {"size": None, "folds": 10, "tops": [1, 4, 16, 49], "rounds": "auto", "epochs": 20}
TINY = {"size": 200, "folds": 1, "tops": [4], "rounds": 2, "epochs": 2}


def cells(protocol: Protocol) -> Iterator[Cell]:
    fits = {name: fit for name, _, fit in ranking.methods(protocol["rounds"], protocol["epochs"])}
    choices = [{"pool_top": top} for top in protocol["tops"]]
    methods = {describe(choice): (fits["ConvMPT"], [choice]) for choice in choices}
    rates = bag_folds.FULL["candidates"]["network"]
    methods["logistic loss"] = fits["network, logistic loss"], rates
    bags = datasets.caltech(protocol["size"])
    for fold in range(protocol["folds"]):
        for method, (fit, candidates) in methods.items():
            fold_fit = partial(fit, seed=fold, window=1)
            yield Cell(
                {"method": method, "fold": fold},
                partial(bag_folds.measure, fold_fit, candidates, *bags.split(10, fold)),
            )
