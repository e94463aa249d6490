"""A model's answers for some examples, and their form as CSV columns."""

from dataclasses import dataclass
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
    thresholds: dict[Any, float]

    def columns(self) -> Columns:
        several = len(self.scores) > 1
        named = {f"score_{task}" if several else "score": s for task, s in self.scores.items()}
        return {"prediction": self.labels, **named}


Predictions = GradePredictions | BagPredictions


def predict(model: Model, examples: Examples) -> Predictions:
    classes = classes_of(model)
    if isinstance(model, CNNPOR):
        labels, seen, rank_scores = model.predict_all(examples.inputs)
        # The order may list grades that training never saw.
        probabilities = np.zeros((len(examples), len(classes)), seen.dtype)
        probabilities[:, [classes.index(grade) for grade in model.classes_.tolist()]] = seen
        return GradePredictions(classes, labels, rank_scores, probabilities)
    tasks = _tasks_of(model)
    labels, scores = model.predict_all(examples.inputs)
    scores = scores.reshape(len(examples), len(tasks))
    return BagPredictions(
        classes,
        labels,
        dict(zip(tasks, scores.T, strict=True)),
        dict(zip(tasks, model.threshold_.tolist(), strict=True)),
    )


def id_columns(examples: Examples) -> Columns:
    """The bags' ids or the paths. A table's rows have neither: they keep their order."""
    roles = [role for role in ("bag", "path") if role in examples.ids]
    return {role: np.array(examples.ids[role], dtype=object) for role in roles}


def witness_columns(model: ConvMPT, examples: Examples) -> Columns:
    tasks = _tasks_of(model)
    shares = model.witnesses(examples.inputs)
    lengths = np.array([len(bag) for bag in shares])
    (ids,) = id_columns(examples).values()
    return {
        "bag": ids.repeat(lengths * len(tasks)),
        "row": np.concatenate([np.arange(length) for length in lengths]).repeat(len(tasks)),
        "class": np.tile(tasks, lengths.sum()),
        "share": np.concatenate(shares).ravel(),
    }


def _tasks_of(model: ConvMPT) -> list[Any]:
    classes = classes_of(model)
    return classes[1:] if len(classes) == 2 else classes
