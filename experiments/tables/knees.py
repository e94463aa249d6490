"""ResNet-18 fine-tuned on the knees' training split, and scored on their test split."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from experiments import datasets, fine_tuning, grading
from experiments.datasets import Examples
from experiments.results import Cell, Protocol

FULL = {"size": None, "seed": 0, "image_size": (128, 128), "epochs": 4, "amp": True}
TINY = {"size": 60, "seed": 0, "image_size": (32, 32), "epochs": 2, "amp": False}


def _cnnpor(train: Examples, test: Examples, **settings: Any) -> dict[str, Any]:
    return grading.judge_cnnpor(fine_tuning.cnnpor(train, **settings), test)


def _cross_entropy(train: Examples, test: Examples, **settings: Any) -> dict[str, Any]:
    grader = fine_tuning.cross_entropy(train, **settings)
    logits = grader.logits(fine_tuning.pixels(test, settings["image_size"]).numpy())
    return grading.judge(test.y, logits.double().softmax(1).numpy(), np.unique(train.y))


def cells(protocol: Protocol) -> Iterator[Cell]:
    knees = datasets.knee_photos(protocol["size"])
    train, test = (knees[knees.fold == fold] for fold in (0, 1))
    settings = {name: value for name, value in protocol.items() if name != "size"}
    for method, measure in (("CNNPOR", _cnnpor), ("cross-entropy", _cross_entropy)):
        yield Cell({"method": method}, partial(measure, train, test, **settings))
