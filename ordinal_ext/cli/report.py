"""Measures predictions against the truth, as JSON or as text for people."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from ordinal_ext import metrics
from ordinal_ext.cli.alarms import CONFIDENCE, Rate
from ordinal_ext.cli.decodings import better_decodings
from ordinal_ext.cli.predictions import BagPredictions, GradePredictions, Predictions

Report = dict[str, Any]  # A measure that the data leaves undefined is None.

_RANKING: dict[str, Callable[[NDArray[Any], NDArray[Any]], float]] = {
    "pos_at_top": metrics.pos_at_top,
    "auc": roc_auc_score,
    "tpr_at_1_percent_fpr": partial(metrics.tpr_at_fpr, fpr=0.01),
}
_COUNTS = ("n", "true_alarms", "false_alarms")
_COLUMNS = (
    "recall",
    "pos_at_top",
    "auc",
    "accuracy",
    "mae",
    "macro_mae",
    "qwk",
    "coverage",
    "width",
)
_PROBABILITIES = "The probabilities have rps {rps:.3f} and ece {ece:.3f}."
_DECODING = "--decode {decode} would give {measure} {value:.3f}, in place of {instead_of:.3f}."


def measure(truth: NDArray[Any], predictions: Predictions) -> Report:
    if isinstance(predictions, GradePredictions):
        return _measure_grades(truth, predictions)
    return _measure_bags(truth, predictions)


def _measure_grades(truth: NDArray[Any], predictions: GradePredictions) -> Report:
    order, predicted, shares = predictions.classes, predictions.labels, predictions.probabilities
    per_class = {}
    for grade in order:
        rows = truth == grade
        error = metrics.mae(truth[rows], predicted[rows], order=order) if rows.any() else None
        per_class[str(grade)] = {**_count_hits(grade, truth, predicted), "mae": error}
    varies = len(np.unique(np.concatenate([truth, predicted]))) > 1
    return {
        "accuracy": float(np.mean(truth == predicted)),
        "mae": metrics.mae(truth, predicted, order=order),
        "macro_mae": metrics.macro_mae(truth, predicted, order=order),
        "qwk": metrics.quadratic_kappa(truth, predicted, order=order) if varies else None,
        "rps": metrics.ranked_probability_score(truth, shares, labels=order, order=order),
        "ece": metrics.calibration_error(truth, shares, labels=order),
        **_measure_intervals(truth, predictions),
        "n": len(truth),
        "per_class": per_class,
    }


def _measure_intervals(truth: NDArray[Any], predictions: GradePredictions) -> Report:
    if not predictions.interval:
        return {}
    true, low, high = map(predictions.steps, (truth, *predictions.interval.values()))
    covered = (low <= true) & (true <= high)
    return {"coverage": float(covered.mean()), "width": float(np.mean(high - low + 1))}


def _measure_bags(truth: NDArray[Any], predictions: BagPredictions) -> Report:
    per_class = {}
    for label in predictions.classes:
        entry = _count_hits(label, truth, predictions.labels) | dict.fromkeys(_RANKING)
        positive = truth == label
        if label in predictions.scores:
            alarms = predictions.margins[label] > 0
            entry["true_alarms"] = int(alarms[positive].sum())
            entry["false_alarms"] = int(alarms[~positive].sum())
            if positive.any() and not positive.all():
                scores = predictions.scores[label]
                entry |= {name: float(of(positive, scores)) for name, of in _RANKING.items()}
        per_class[str(label)] = entry
    report = {
        **{name: _mean(entry[name] for entry in per_class.values()) for name in _RANKING},
        "accuracy": float(np.mean(truth == predictions.labels)),
        "n": len(truth),
        "per_class": per_class,
    }
    return _with_rates(report | ({"promise": predictions.promise} if predictions.promise else {}))


def _with_rates(report: Report) -> Report:
    """Turn each task's counts of alarms into rates. A mean over tasks has no interval."""
    tasks = [entry for entry in report.get("per_class", {}).values() if "true_alarms" in entry]
    for entry in tasks:
        for name, alarms, bags in (
            ("tpr", entry["true_alarms"], entry["n"]),
            ("fpr", entry["false_alarms"], report["n"] - entry["n"]),
        ):
            value, *interval = Rate.of(alarms, bags) if bags else [None]
            entry |= {name: value, f"{name}_interval": interval or None}
    for name in ("tpr", "fpr") if tasks else ():
        report[name] = _mean(entry[name] for entry in tasks)
        report[f"{name}_interval"] = tasks[0][f"{name}_interval"] if len(tasks) == 1 else None
    return report


def _count_hits(label: Any, truth: NDArray[Any], predicted: NDArray[Any]) -> Report:
    hits = predicted[truth == label] == label
    return {"n": len(hits), "recall": float(hits.mean()) if len(hits) else None}


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def average(reports: Sequence[Report]) -> Report:
    """Counts are summed, and each measure is averaged over the reports that define it."""
    combined: Report = {}
    for key, first in reports[0].items():
        values = [report[key] for report in reports]
        if isinstance(first, dict):
            combined[key] = average(values)
        elif not key.endswith("_interval"):
            combined[key] = sum(values) if key in _COUNTS else _mean(values)
    return _with_rates(combined)


def render(report: Report, truth: NDArray[Any], predictions: Predictions, *, as_json: bool) -> str:
    notes = []
    if isinstance(predictions, GradePredictions):
        report = report | {"better_decodings": better_decodings(truth, predictions)}
        notes = [_PROBABILITIES.format(**report)] if predictions.calibrated else []
        notes += [_DECODING.format(**better) for better in report["better_decodings"]]
    if as_json:
        return json.dumps(report, indent=2, allow_nan=False)
    if "folds" in report:
        summary = _table("fold", {**{f["fold"]: f for f in report["folds"]}, "overall": report})
    else:
        summary = _table("", {"overall": report})
    tables = [summary, _table("class", report["per_class"])]
    tables += [_alarm_table(report)] if "promise" in report else []
    return "\n\n".join(filter(None, [*tables, "\n".join(notes)]))


def _table(heading: str, rows: Mapping[str, Report]) -> str:
    keys = [key for key in next(iter(rows.values())) if key in _COLUMNS]
    lines = [
        [name, str(row["n"]), *(_cell(row[key]) for key in keys)] for name, row in rows.items()
    ]
    return _align([[heading, "n", *keys], *lines])


def _alarm_table(report: Report) -> str:
    interval, keys = f"{CONFIDENCE:.0%} interval", ["tpr", "tpr_interval", "fpr", "fpr_interval"]
    lines = [
        [name, *(_cell(entry[key]) for key in keys), f"{report['promise']['fpr']:g}"]
        for name, entry in report["per_class"].items()
        if "tpr" in entry
    ]
    return _align([["alarm", "tpr", interval, "fpr", interval, "promised"], *lines])


def _cell(value: float | list[float] | None) -> str:
    if isinstance(value, list):
        return "-".join(map(_cell, value))
    return "-" if value is None else f"{value:.3f}"


def _align(rows: list[list[str]]) -> str:
    lines = [[name if name.isprintable() else repr(name), *cells] for name, *cells in rows]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )
