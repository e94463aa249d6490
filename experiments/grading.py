"""Fitting and scoring CNNPOR and its baselines on equal terms."""

import copy
import math
from typing import Any

import numpy as np
import torch

from experiments import datasets
from experiments.baselines.loop import Schedule
from experiments.baselines.ordinal import Grader, Head
from experiments.datasets import Examples
from ordinal_ext import metrics
from ordinal_ext.training import CNNPOR

SETS = ["coffee", "red", "white"]
PAPER_OBJECTIVE = {"pairs": "aligned", "reduction": "sum", "paired": True}


def five_folds(name: str, size: int | None) -> list[tuple[Examples, Examples]]:
    """The training and test rows of each fold of "coffee", "red" or "white"."""
    if name == "coffee":
        leaves = datasets.coffee_features(size)
        return [leaves.shipped_split(fold) for fold in range(5)]
    wines = datasets.wine(name, size)
    return [wines.split(5, fold) for fold in range(5)]


def figures(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    return {
        "accuracy": float(np.mean(truth == predicted)),
        "mae": metrics.mae(truth, predicted),
        "macro_mae": metrics.macro_mae(truth, predicted),
        "kappa": metrics.quadratic_kappa(truth, predicted),
    }


def judge(truth: np.ndarray, probabilities: np.ndarray, grades: np.ndarray) -> dict[str, Any]:
    """The figures of the median of `probabilities`, whose columns are `grades`.

    `gap` is the mean probability of the predicted grade, less the accuracy.
    """

    def of(columns: np.ndarray) -> dict[str, float]:
        found = figures(truth, grades[columns])
        confidence = probabilities[np.arange(len(truth)), columns].mean()
        return found | {"gap": float(confidence - found["accuracy"])}

    order = range(max(truth.max(), grades.max()) + 1)
    return of((probabilities.cumsum(1) < 0.5).sum(1)) | {
        "rps": metrics.ranked_probability_score(truth, probabilities, labels=grades, order=order),
        "ece": metrics.calibration_error(truth, probabilities, labels=grades),
        "argmax": of(probabilities.argmax(1)),
    }


def judge_cnnpor(model: CNNPOR, test: Examples) -> dict[str, Any]:
    """As `judge`, and with `decode="kappa"` where the model has its cuts."""
    has_cuts = hasattr(model, "kappa_cuts_")
    model = copy.copy(model).set_params(decode="kappa" if has_cuts else "median")
    predicted, probabilities, _ = model.predict_all(test.x)
    by_kappa = {"by kappa": figures(test.y, predicted)} if has_cuts else {}
    return judge(test.y, probabilities, model.classes_) | by_kappa


def fit_cnnpor(train: Examples, **settings: Any) -> CNNPOR:
    return CNNPOR(**settings | {"device": "cpu"}).fit(train.x, train.y)


def fit_plain(train: Examples, **settings: Any) -> CNNPOR:
    """One network and a softmax, which a baseline's head can take the place of."""
    return fit_cnnpor(train, **settings | {"recipe": "plain"})


def same_schedule(model: CNNPOR, rows: int, **changes: float) -> Schedule:
    """The steps that `model` takes on `rows` examples, on batches as large but all random."""
    settings = model.settings_ | changes
    return Schedule(
        epochs=settings["epochs"],
        steps_per_epoch=math.ceil(rows / settings["batch_size"]),
        batch_size=settings["batch_size"] + settings["per_rank"] * len(model.classes_),
        lr=settings["lr"],
        weight_decay=settings["weight_decay"],
    )


def untrained_twin(model: CNNPOR, head: type[Head]) -> Grader:
    """The input scaling and the backbone of `model` with fresh weights, under another head."""
    torch.manual_seed(model.random_state)
    network = copy.deepcopy(model.network_)
    for layer in network.backbone.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
    backbone = torch.nn.Sequential(network.scale, network.backbone)
    return Grader(backbone, head(network.architecture.features, len(model.classes_)))


def fit_twin(train: Examples, model: CNNPOR, head: type[Head], **changes: float) -> Grader:
    schedule = same_schedule(model, len(train), **changes)
    return untrained_twin(model, head).fit(train.x, train.y, schedule)
