"""Fitting and scoring ConvMPT and its baselines on equal terms."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from experiments import datasets
from experiments.baselines import bags, linear
from experiments.datasets import Examples
from ordinal_ext import metrics
from ordinal_ext.training import ConvMPT

SETS = {
    "digits": datasets.digits,
    "caltech": datasets.caltech,
    "semeval": datasets.semeval,
    "musk": datasets.musk,
}


def fit_convmpt(train: Examples, *, seed: int, **settings: Any) -> ConvMPT:
    model = ConvMPT(random_state=seed, device="cpu", **settings)
    with warnings.catch_warnings():
        # A task that collapses is a result, and shows in the figures.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(list(train.x), train.y)


def _fit_network(loss: Any, train: Examples, *, seed: int, **settings: Any) -> Any:
    torch.manual_seed(seed)
    return bags.BagNetwork(train.x, train.y, loss, **settings)


def _fit_linear(solve: Any, train: Examples, *, seed: int, C: float) -> bags.PooledLinear:
    torch.manual_seed(seed)
    return bags.PooledLinear(train.x, train.y, solve, C=C)


def methods(rounds: int | str, epochs: int) -> list[tuple[str, str, Callable]]:
    """Each method's name, its family, and a function that fits it to examples."""
    network = partial(_fit_network, epochs=epochs)
    return [
        ("ConvMPT", "ConvMPT", partial(fit_convmpt, max_iter=rounds)),
        ("network, logistic loss", "network", partial(network, bags.logistic_loss)),
        ("network, partial AUC", "network", partial(network, bags.partial_auc_loss)),
        ("TopPush", "linear", partial(_fit_linear, linear.top_push)),
        ("InfinitePush", "linear", partial(_fit_linear, linear.infinite_push)),
        ("Accuracy at the Top", "linear", partial(_fit_linear, linear.accuracy_at_the_top)),
        ("logistic regression", "linear", partial(_fit_linear, linear.logistic_regression)),
    ]


def figures(labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Means over the one-against-the-rest tasks."""
    targets = bags.one_against_rest(labels).numpy()
    tasks = list(zip(targets.T, scores.reshape(len(labels), -1).T, strict=True))
    return {
        "pos_at_top": float(np.mean([metrics.pos_at_top(*task) for task in tasks])),
        "auc": float(np.mean([roc_auc_score(*task) for task in tasks])),
    }


def evaluate(model: Any, test: Examples) -> dict[str, float]:
    return figures(test.y, model.decision_function(list(test.x)))


def merit(model: Any, rows: Examples) -> float:
    return evaluate(model, rows)["pos_at_top"]
