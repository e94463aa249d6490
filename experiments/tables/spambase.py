"""Linear TopPush through the QP solver on random splits of Spambase, as Li, Jin and Zhou did."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from sklearn.preprocessing import normalize

from experiments import datasets, ranking
from experiments.baselines import bags, linear
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from experiments.selection import choose

FULL = {"size": None, "splits": 30, "C": [1e2, 1e3, 1e4, 1e5]}
TINY = {"size": 150, "splits": 1, "C": [1e1, 1e3]}

METHODS = {"TopPush": linear.top_push, "logistic regression": linear.logistic_regression}


def _measure(solve: Callable, train: Examples, test: Examples, grid: list[float]) -> dict[str, Any]:
    def fit(rows: Examples, C: float) -> torch.Tensor:
        return solve(torch.from_numpy(rows.x), bags.one_against_rest(rows.y), C)

    def figures(weights: torch.Tensor, rows: Examples) -> dict[str, float]:
        return ranking.figures(rows.y, rows.x @ weights.numpy())

    candidates = [{"C": C} for C in grid]
    chosen, merits = choose(fit, candidates, lambda *on: figures(*on)["pos_at_top"], train)
    return figures(fit(train, **chosen), test) | {"chosen": chosen, "validation": merits}


def cells(protocol: Protocol) -> Iterator[Cell]:
    shipped = datasets.spambase(protocol["size"])
    scalings = {"as shipped": shipped, "of length 1": replace(shipped, x=normalize(shipped.x))}
    for rows, mails in scalings.items():
        splits = {seed: mails.split(3, seed=seed) for seed in range(protocol["splits"])}
        for split, (train, test) in (splits | {"shipped": mails.shipped_split()}).items():
            for method, solve in METHODS.items():
                yield Cell(
                    {"method": method, "rows": rows, "split": split},
                    partial(_measure, solve, train, test, protocol["C"]),
                )
