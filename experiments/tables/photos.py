"""Whole networks on one fold of the coffee leaves: ResNet-18 fine-tuned, LeNet from scratch."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from experiments import datasets, fine_tuning, grading
from experiments.baselines.ordinal import CrossEntropy, Grader
from experiments.datasets import Examples
from experiments.fine_tuning import augment, pixels
from experiments.results import Cell, Protocol
from ordinal_ext.training import CNNPOR

FULL = {
    "size": None,
    "fold": 0,
    "resnet": {"image_size": (128, 256), "epochs": 8},
    "lenet": {"image_size": (32, 64), "epochs": 20},
}
TINY = {
    "size": 40,
    "fold": 0,
    "resnet": {"image_size": (32, 64), "epochs": 2},
    "lenet": {"image_size": (16, 32), "epochs": 2},
}


def _record(model: CNNPOR | Grader, x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    curves = {name: [epoch[name] for epoch in model.history_] for name in ("loss", "accuracy")}
    return grading.figures(y, model.predict(x)) | {"curves": curves}


def _resnet_cnnpor(train: Examples, test: Examples, seed: int, **settings: Any) -> dict[str, Any]:
    return _record(fine_tuning.cnnpor(train, seed, recipe="plain", **settings), test.x, test.y)


def _resnet_cross_entropy(
    train: Examples, test: Examples, seed: int, image_size: tuple[int, int], epochs: int
) -> dict[str, Any]:
    grader = fine_tuning.cross_entropy(train, seed, image_size, epochs)
    return _record(grader, pixels(test, image_size).numpy(), test.y)


def _lenet_cross_entropy(
    fitted: Callable[[], CNNPOR], train: Examples, test: Examples
) -> dict[str, Any]:
    model = fitted()
    seen, unseen = (pixels(part, model.image_size).numpy() for part in (train, test))
    schedule = grading.same_schedule(model, len(train))
    grader = grading.untrained_twin(model, CrossEntropy).fit(seen, train.y, schedule, augment)
    return _record(grader, unseen, test.y)


def cells(protocol: Protocol) -> Iterator[Cell]:
    fold = protocol["fold"]
    train, test = datasets.coffee_photos(protocol["size"]).shipped_split(fold)
    settings = {"backbone": "lenet", "random_state": fold, **protocol["lenet"]}
    lenet = cache(partial(grading.fit_plain, train, **settings))
    yield Cell(
        {"backbone": "ResNet-18", "method": "cross-entropy"},
        partial(_resnet_cross_entropy, train, test, fold, **protocol["resnet"]),
    )
    yield Cell(
        {"backbone": "ResNet-18", "method": "CNNPOR"},
        partial(_resnet_cnnpor, train, test, fold, **protocol["resnet"]),
    )
    yield Cell(
        {"backbone": "LeNet", "method": "cross-entropy"},
        partial(_lenet_cross_entropy, lenet, train, test),
    )
    yield Cell({"backbone": "LeNet", "method": "CNNPOR"}, lambda: _record(lenet(), test.x, test.y))
