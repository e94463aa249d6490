"""Measures labelled predictions."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from ordinal_ext import metrics
from ordinal_ext.cli.reports.predictions import BagPredictions, GradePredictions, Predictions
from ordinal_ext.cli.reports.rates import Rate

Report = dict[str, Any]  # A measure that the data leaves undefined is None.

_RANKING: dict[str, Callable[[NDArray[Any], NDArray[Any]], float]] = {
    "pos_at_top": metrics.pos_at_top,
    "auc": roc_auc_score,
    "tpr_at_1_percent_fpr": partial(metrics.tpr_at_fpr, fpr=0.01),
}
# These come from the rows of all folds together. Other measures are means over the folds.
_POOLED = ("n", "true_alarms", "false_alarms", "tpr", "tpr_interval", "fpr", "fpr_interval")


def measure(predictions: Predictions) -> Report:
    if isinstance(predictions, GradePredictions):
        return _measure_grades(predictions)
    assert isinstance(predictions, BagPredictions)
    return _measure_bags(predictions)


def measure_folds(predictions: Predictions, names: Iterable[str]) -> Report:
    folds = {name: measure(predictions.take(predictions["fold"] == name)) for name in names}
    overall = _average(measure(predictions), list(folds.values()))
    return overall | {"folds": [{"fold": name, **report} for name, report in folds.items()]}


def _measure_grades(predictions: GradePredictions) -> Report:
    order, shares = np.arange(len(predictions.classes)), predictions.probabilities
    truth, predicted = predictions.indices("label"), predictions.indices("prediction")
    per_class = {}
    for index, grade in enumerate(predictions.classes):
        rows = truth == index
        error = metrics.mae(truth[rows], predicted[rows], order=order) if rows.any() else None
        per_class[str(grade)] = {**_count_hits(index, truth, predicted), "mae": error}
    varies = len(np.unique(np.concatenate([truth, predicted]))) > 1
    return {
        "accuracy": float(np.mean(truth == predicted)),
        "mae": metrics.mae(truth, predicted, order=order),
        "macro_mae": metrics.macro_mae(truth, predicted, order=order),
        "qwk": metrics.quadratic_kappa(truth, predicted, order=order) if varies else None,
        "rps": metrics.ranked_probability_score(truth, shares, labels=order, order=order),
        "ece": metrics.calibration_error(truth, shares, labels=order),
        **_measure_intervals(predictions),
        "n": len(truth),
        "per_class": per_class,
    }


def _measure_intervals(predictions: GradePredictions) -> Report:
    if "low" not in predictions.frame:
        return {}
    truth, low, high = map(predictions.indices, ("label", "low", "high"))
    covered = (low <= truth) & (truth <= high)
    return {"coverage": float(covered.mean()), "width": float(np.mean(high - low + 1))}


def _measure_bags(predictions: BagPredictions) -> Report:
    truth, predicted = predictions["label"], predictions["prediction"]
    per_class = {}
    for label in predictions.classes:
        entry = _count_hits(label, truth, predicted) | dict.fromkeys(_RANKING)
        if label in predictions.tasks:
            entry |= _measure_task(predictions, label)
        per_class[str(label)] = entry
    tasks = [per_class[str(task)] for task in predictions.tasks]
    report = {
        **{name: _mean(task[name] for task in tasks) for name in _RANKING},
        "accuracy": float(np.mean(truth == predicted)),
        "n": len(truth),
        "per_class": per_class,
        **({"promise": predictions.promise} if predictions.promise else {}),
    }
    for name in ("tpr", "fpr"):  # A mean over tasks has no interval.
        report[name] = _mean(task[name] for task in tasks)
        report[f"{name}_interval"] = None if tasks[1:] else tasks[0][f"{name}_interval"]
    return report


def _measure_task(predictions: BagPredictions, task: Any) -> Report:
    positive, alarms = predictions["label"] == task, predictions.of_task("margin", task) > 0
    entry: Report = {
        "true_alarms": int(alarms[positive].sum()),
        "false_alarms": int(alarms[~positive].sum()),
    }
    if positive.any() and not positive.all():
        scores = predictions.of_task("score", task)
        entry |= {name: float(of(positive, scores)) for name, of in _RANKING.items()}
    for name, rows in (("tpr", positive), ("fpr", ~positive)):
        value, *interval = (
            Rate.of(alarms[rows], predictions["group"][rows]) if rows.any() else [None]
        )
        entry |= {name: value, f"{name}_interval": interval or None}
    return entry


def _count_hits(label: Any, truth: NDArray[Any], predicted: NDArray[Any]) -> Report:
    hits = predicted[truth == label] == label
    return {"n": len(hits), "recall": float(hits.mean()) if len(hits) else None}


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def _average(pooled: Report, folds: Sequence[Report]) -> Report:
    """Each measure's mean over the folds that define it."""
    combined = dict(pooled)
    for key in pooled.keys() - _POOLED:
        values = [fold[key] for fold in folds]
        is_nested = isinstance(pooled[key], dict)
        combined[key] = _average(pooled[key], values) if is_nested else _mean(values)
    return combined
