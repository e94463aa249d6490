"""ConvMPT against its baselines on the official splits."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from experiments import ranking
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from experiments.selection import choose

# `train_on` cuts the training bags to a sample. Settings are chosen once for all seeds.
FULL = {
    "sets": {
        "digits": {"windows": [5, 9, 15], "train_on": None, "seeds": 3},
        "semeval": {"windows": [1, 3, 5], "train_on": None, "seeds": 3},
    },
    "C": [1, 100, 10_000],
    "size": None,
    "rounds": "auto",
    "epochs": 20,
}
TINY = {
    "sets": {name: {"windows": [1, 3], "train_on": 200, "seeds": 1} for name in FULL["sets"]},
    "C": [1, 100],
    "size": 400,
    "rounds": 2,
    "epochs": 2,
}


def _measure(fit: Callable, choice: Callable, train: Examples, test: Examples) -> dict[str, Any]:
    chosen, merits = choice()
    return ranking.evaluate(fit(train, **chosen), test) | {"chosen": chosen, "validation": merits}


def cells(protocol: Protocol) -> Iterator[Cell]:
    for name, setup in protocol["sets"].items():
        train, test = ranking.SETS[name](protocol["size"]).shipped_split()
        train = train.sample(setup["train_on"])
        for method, family, fit in ranking.methods(protocol["rounds"], protocol["epochs"]):
            if family == "linear":
                candidates = [{"C": C} for C in protocol["C"]]
            else:
                candidates = [{"window": window} for window in setup["windows"]]
            choice = cache(partial(choose, partial(fit, seed=0), candidates, ranking.merit, train))
            for seed in range(setup["seeds"]):
                yield Cell(
                    {"set": name, "method": method, "seed": seed},
                    partial(_measure, partial(fit, seed=seed), choice, train, test),
                )
