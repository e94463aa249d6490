"""A model's answers for some examples, and their form as CSV columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ordinal_ext.cli.models import Model, classes_of
from ordinal_ext.data.examples import Examples
from ordinal_ext.training import CNNPOR, ConvMPT
from ordinal_ext.training.cnnpor import estimator as cnnpor
from ordinal_ext.training.convmpt import estimator as convmpt
from ordinal_ext.training.labels import positions

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class GradePredictions:
    classes: list[Any]  # lowest first
    labels: NDArray[Any]
    rank_scores: NDArray[Any]
    probabilities: NDArray[Any]  # [examples, classes]
    decodings: Columns = field(default_factory=dict)  # the labels by each that the model offers
    interval: Columns = field(default_factory=dict)  # `low` and `high`, if they were asked for
    calibrated: bool = False

    def columns(self) -> Columns:
        shares = {f"p_{grade}": self.probabilities[:, i] for i, grade in enumerate(self.classes)}
        return {"prediction": self.labels, "rank_score": self.rank_scores} | shares | self.interval

    def steps(self, grades: NDArray[Any]) -> NDArray[np.int64]:
        return positions(grades, np.array(self.classes), "grade")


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


def predict(model: Model, examples: Examples, coverage: float | None = None) -> Predictions:
    if isinstance(model, CNNPOR):
        return _grade(model, examples.inputs, coverage)
    return judge(model, examples.inputs)


def _grade(model: CNNPOR, inputs: Any, coverage: float | None) -> GradePredictions:
    grades, order = cnnpor.assess(model, inputs), model.order_
    ends = () if coverage is None else grades.interval(model.decode, coverage)
    return GradePredictions(
        classes_of(model),
        order[grades.predicted_steps(model.decode)],
        grades.scores,
        grades.over_all_steps(grades.probabilities),
        {how: order[grades.predicted_steps(how)] for how in grades.decodings},
        {name: order[steps] for name, steps in zip(("low", "high"), ends, strict=False)},
        calibrated=grades.kappa_cuts is not None,
    )


def judge(model: ConvMPT, bags: Any) -> BagPredictions:
    classes, tasks = classes_of(model), model.positive_classes_.tolist()
    labels, scores, margins, shares = convmpt.assess(model, bags)
    promise = getattr(model, "promise_", None)
    return BagPredictions(
        classes,
        labels,
        dict(zip(tasks, scores.T, strict=True)),
        dict(zip(tasks, margins.T, strict=True)),
        {} if shares is None else dict(zip(classes, shares.T, strict=True)),
        None if promise is None else {"fpr": float(promise[0]), "confidence": float(promise[1])},
    )


def join(parts: Sequence[Predictions], rows: NDArray[np.intp]) -> Predictions:
    """The given rows of several models' answers, laid end to end."""

    def joined(values: list[Any]) -> Any:
        if isinstance(first := values[0], dict):
            return {key: joined([value[key] for value in values]) for key in first}
        return np.concatenate(values)[rows] if isinstance(first, np.ndarray) else first

    return replace(parts[0], **joined([vars(part) for part in parts]))


def with_ids(examples: Examples, columns: Columns) -> Columns:
    """First any `--id`, under its own name if that is free; then the bags' ids or the paths."""
    ids = {role: np.array(cells, dtype=object) for role, cells in examples.ids.items()}
    columns = {role: ids[role] for role in ("bag", "path") if role in ids} | columns
    if "id" not in ids:
        return columns
    schema = examples.schema
    name = schema.columns[schema.roles["id"]] if schema.has_header else ""
    return {name if name and name not in columns else "id": ids["id"]} | columns


def _by_task(name: str, values: dict[Any, NDArray[Any]]) -> Columns:
    return {f"{name}_{task}" if len(values) > 1 else name: each for task, each in values.items()}
