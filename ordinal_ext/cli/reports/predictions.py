"""A model's predictions as one data frame, from which the CSV, the report and the plots follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinal_ext.cli.tables.examples import Examples
from ordinal_ext.training import CNNPOR, ConvMPT

Columns = Mapping[str, Any]
Kind = TypeVar("Kind", bound="Predictions")


def data_frame(columns: Columns) -> pd.DataFrame:
    """Text stays Python's own, since a path need not be valid Unicode."""
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    return pd.DataFrame(
        {n: pd.Series(a, dtype=object if a.dtype.kind in "OU" else None) for n, a in arrays.items()}
    )


@dataclass(frozen=True)
class Predictions:
    """`frame` has the columns that `predict` writes, and then any `label`, `group` and `fold`."""

    frame: pd.DataFrame
    classes: list[Any]  # grades are lowest first

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.frame[column].to_numpy()

    def with_columns(self: Kind, **columns: Any) -> Kind:
        return replace(self, frame=self.frame.join(data_frame(columns).set_axis(self.frame.index)))

    def labelled(self: Kind, labels: NDArray[Any], groups: Sequence[str] | None = None) -> Kind:
        """Without groups, each example is its own."""
        codes = np.arange(len(labels)) if groups is None else pd.Index(groups).factorize()[0]
        return self.with_columns(label=labels, group=codes)

    def take(self: Kind, rows: NDArray[Any]) -> Kind:
        return replace(self, frame=self.frame.iloc[rows])

    def table(self, *, margins: bool = False) -> pd.DataFrame:
        """The columns that are written."""
        hidden = [name for name in self.frame.columns if name.startswith(self._hidden(margins))]
        return self.frame.drop(columns=hidden)

    def _hidden(self, margins: bool) -> tuple[str, ...]:
        return ("group", "decoded_")


@dataclass(frozen=True)
class GradePredictions(Predictions):
    calibrated: bool = False

    @classmethod
    def of(
        cls,
        order: list[Any],
        labels: NDArray[Any],
        rank_scores: NDArray[Any],
        probabilities: NDArray[Any],
        decodings: Columns | None = None,
        interval: Sequence[NDArray[Any]] | None = None,
    ) -> "GradePredictions":
        columns = {"prediction": labels, "rank_score": rank_scores}
        columns |= _by_class("p", order, probabilities)
        columns |= zip(("low", "high"), interval or (), strict=False)
        columns |= {f"decoded_{how}": grades for how, grades in (decodings or {}).items()}
        return cls(data_frame(columns), order, calibrated="kappa" in (decodings or {}))

    @property
    def probabilities(self) -> NDArray[Any]:
        return self.frame[[f"p_{grade}" for grade in self.classes]].to_numpy()

    def indices(self, column: str) -> NDArray[np.int64]:
        """Where a column's grades stand in the order."""
        index = {grade: place for place, grade in enumerate(self.classes)}
        return np.array([index[grade] for grade in self.frame[column].tolist()], dtype=np.int64)


@dataclass(frozen=True)
class BagPredictions(Predictions):
    tasks: list[Any]  # the positive class of each
    promise: dict[str, float] | None = None  # a calibrated model's `fpr` and `confidence`

    @classmethod
    def of(cls, model: ConvMPT, details: Any) -> "BagPredictions":
        """`details` is what the model's `predict_details` gave."""
        classes, tasks = model.classes_.tolist(), model.positive_classes_.tolist()
        columns = {"prediction": details.labels}
        for name, values in (("score", details.scores), ("margin", details.margins)):
            columns |= _by_class(name, tasks, values) if tasks[1:] else {name: values[:, 0]}
        if details.probabilities is not None:
            columns |= _by_class("p", classes, details.probabilities)
        promise = zip(("fpr", "confidence"), getattr(model, "promise_", ()), strict=False)
        return cls(data_frame(columns), classes, tasks, {k: float(v) for k, v in promise} or None)

    def of_task(self, name: str, task: Any) -> NDArray[Any]:
        """Its `score` or its `margin`."""
        return self[f"{name}_{task}" if self.tasks[1:] else name]

    def _hidden(self, margins: bool) -> tuple[str, ...]:
        return ("group",) if margins or self.promise else ("group", "margin")


def predict(model: CNNPOR | ConvMPT, inputs: Any, coverage: float | None = None) -> Predictions:
    if isinstance(model, ConvMPT):
        return BagPredictions.of(model, model.predict_details(inputs))
    details = model.predict_details(inputs, coverage=coverage)
    return GradePredictions.of(
        model.order_.tolist(),
        details.labels,
        details.rank_scores,
        details.probabilities,
        details.decodings,
        details.interval,
    )


def join(folds: Mapping[str, Predictions], rows: Sequence[NDArray[np.intp]]) -> Predictions:
    """Several folds' predictions for their `rows`, in the order of the input."""
    parts = [each.with_columns(fold=[name] * len(each.frame)).frame for name, each in folds.items()]
    frame = pd.concat(parts, join="inner").set_axis(np.concatenate(rows)).sort_index()
    return replace(next(iter(folds.values())), frame=frame)


def with_ids(examples: Examples, table: pd.DataFrame) -> pd.DataFrame:
    """First any `--id`, under its own name if that is free; then the bags' ids or the paths."""
    ids: dict[str, list[str]] = {
        role: cells for role, cells in examples.ids.items() if role in ("bag", "path")
    }
    if "id" in examples.ids:
        selection = examples.selection
        name = selection.columns[selection.roles["id"]] if selection.has_header else ""
        is_free = name and name not in ids and name not in table
        ids = {name if is_free else "id": examples.ids["id"]} | ids
    columns = data_frame({name: np.array(cells, dtype=object) for name, cells in ids.items()})
    return columns.join(table) if ids else table


def _by_class(name: str, classes: Sequence[Any], values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return {f"{name}_{label}": column for label, column in zip(classes, values.T, strict=True)}
