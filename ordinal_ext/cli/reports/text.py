"""A report as JSON, or as text for people."""

import json
from collections.abc import Mapping

from ordinal_ext.cli.reports.decodings import better_decodings
from ordinal_ext.cli.reports.measures import Report
from ordinal_ext.cli.reports.predictions import GradePredictions, Predictions
from ordinal_ext.cli.reports.rates import CONFIDENCE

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


def render(report: Report, predictions: Predictions, *, as_json: bool) -> str:
    notes = []
    if isinstance(predictions, GradePredictions):
        report = report | {"better_decodings": better_decodings(predictions)}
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
