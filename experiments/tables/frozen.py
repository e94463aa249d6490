"""Photos under a frozen ResNet-18: the leaves' five folds, and the knees' test split."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from experiments import datasets, grading
from experiments.baselines.tables import BASELINES
from experiments.datasets import Examples
from experiments.results import Cell, Protocol
from ordinal_ext.training.cnnpor.defaults import PATCH_TOP

FULL = {"size": None, "seeds": 3, "folds": 5, "epochs": "auto"}
TINY = {"size": 60, "seeds": 1, "folds": 1, "epochs": 2}


def _cnnpor(train: Examples, test: Examples, **settings: Any) -> dict[str, Any]:
    """`freeze_backbone=True` is this, after a pass of the backbone that the cache spares."""
    return grading.judge_cnnpor(grading.fit_cnnpor(train, pool_top=PATCH_TOP, **settings), test)


def _baseline(method: str, train: Examples, test: Examples) -> dict[str, Any]:
    seen, unseen = (np.stack([bag.mean(0) for bag in part.x]) for part in (train, test))
    model = BASELINES[method](seen, train.y, 0)
    return grading.judge(test.y, model.predict_proba(unseen), model.classes_)


def _splits(name: str, protocol: Protocol) -> list[tuple[Examples, Examples]]:
    photos = datasets.graded_patches(name, protocol["size"])
    if name == "knee":
        return [(photos[photos.fold == 0], photos[photos.fold == 1])]
    return [photos.shipped_split(fold) for fold in range(protocol["folds"])]


def cells(protocol: Protocol) -> Iterator[Cell]:
    for name in ("coffee", "knee"):
        for fold, split in enumerate(_splits(name, protocol)):
            key = {"set": name, "fold": fold}
            for method in BASELINES:
                yield Cell(key | {"method": method, "seed": 0}, partial(_baseline, method, *split))
            for seed in range(protocol["seeds"]):
                yield Cell(
                    key | {"method": "CNNPOR", "seed": seed},
                    partial(_cnnpor, *split, epochs=protocol["epochs"], random_state=seed),
                )
