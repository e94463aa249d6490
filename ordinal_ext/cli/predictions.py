"""A model's answers for some examples, and their form as CSV columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ordinal_ext.cli.models import Model, classes_of
from ordinal_ext.data.examples import Examples
from ordinal_ext.training import CNNPOR, ConvMPT

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class GradePredictions:
    classes: list[Any]  # lowest first
    labels: NDArray[Any]
    rank_scores: NDArray[Any]
    probabilities: NDArray[Any]  # [examples, classes]

    def columns(self) -> Columns:
        shares = {f"p_{grade}": self.probabilities[:, i] for i, grade in enumerate(self.classes)}
        return {"prediction": self.labels, "rank_score": self.rank_scores, **shares}


@dataclass(frozen=True)
class BagPredictions:
    classes: list[Any]
    labels: NDArray[Any]
    scores: dict[Any, NDArray[Any]]  # by each task's positive class
    margins: dict[Any, NDArray[Any]]
    probabilities: dict[Any, NDArray[Any]] = field(default_factory=dict)  # by class
    promise: dict[str, float] | None = None  # a calibrated model's `fpr` and `confidence`

    def columns(self) -> Columns:
        shares = {f"p_{label}": share for label, share in self.probabilities.items()}
        calibrated = self.margin_columns() | shares if self.promise else {}
        return {"prediction": self.labels, **_by_task("score", self.scores), **calibrated}

    def margin_columns(self) -> Columns:
        return _by_task("margin", self.margins)


Predictions = GradePredictions | BagPredictions


def predict(model: Model, examples: Examples) -> Predictions:
    classes = classes_of(model)
    if isinstance(model, CNNPOR):
        labels, seen, rank_scores = model.predict_all(examples.inputs)
        # The order may list grades that training never saw.
        probabilities = np.zeros((len(examples), len(classes)), seen.dtype)
        probabilities[:, [classes.index(grade) for grade in model.classes_.tolist()]] = seen
        return GradePredictions(classes, labels, rank_scores, probabilities)
    return judge(model, examples.inputs)


def judge(model: ConvMPT, bags: Any) -> BagPredictions:
    classes, tasks = classes_of(model), model.positive_classes_.tolist()
    labels, scores, margins, shares = model._judge(bags)
    promise = getattr(model, "promise_", None)
    return BagPredictions(
        classes,
        labels,
        dict(zip(tasks, scores.T, strict=True)),
        dict(zip(tasks, margins.T, strict=True)),
        {} if shares is None else dict(zip(classes, shares.T, strict=True)),
        None if promise is None else {"fpr": float(promise[0]), "confidence": float(promise[1])},
    )


def id_columns(examples: Examples) -> Columns:
    """Any `--id`, then the bags' ids or the paths. A table's rows keep their order."""
    roles = [role for role in ("id", "bag", "path") if role in examples.ids]
    return {role: np.array(examples.ids[role], dtype=object) for role in roles}


def _by_task(name: str, values: dict[Any, NDArray[Any]]) -> Columns:
    return {f"{name}_{task}" if len(values) > 1 else name: each for task, each in values.items()}
