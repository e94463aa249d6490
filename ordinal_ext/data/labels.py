"""Users' labels: checked, put in order, and numbered."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import column_or_1d

from ordinal_ext.data.arrays import as_array

MAX_CLASSES = 65_536

Labels = NDArray[Any]


def check_labels(y: Any, count: int | None = None, name: str = "y") -> Labels:
    """One label for each of `count` inputs: all numbers or all words, and none missing."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    # Numpy would turn a list that mixes words with numbers or NaN into words alone.
    given = np.array(y, dtype=object) if isinstance(y, list | tuple) else as_array(y)
    if given.ndim != 1:
        given = column_or_1d(given, warn=True)
    if count is not None and len(given) != count:
        raise ValueError(f"there are {count} inputs but {len(given)} labels; give one for each")
    if pd.isna(given).any():
        row = pd.isna(given).argmax()
        raise ValueError(f"{name} is empty or NaN at row {row} (counted from 0); give it a label")
    labels = given
    if given.dtype == object:
        items = [item.item() if hasattr(item, "item") else item for item in given]
        if not any(
            all(isinstance(item, kind) for item in items) for kind in (str, Real, pd.Interval)
        ):
            raise ValueError(f"Unknown label type: {name} must be all numbers or all words")
        labels = np.array(items)
    if labels.dtype.kind not in "biufU" and not _are_intervals(labels):
        raise ValueError(f"Unknown label type: {name} holds {labels.dtype}; give numbers or words")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        row = np.isinf(labels).argmax()
        raise ValueError(f"{name} is infinity at row {row} (counted from 0); give it a label")
    # Words held as objects, as pandas has them, come back that way.
    return given if labels.dtype.kind == "U" and not isinstance(y, list | tuple) else labels


def find_classes(labels: Labels) -> Labels:
    classes: Labels = np.unique(labels)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {_show(classes)}; give examples of two or more")
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    return classes


def refuse_continuous(classes: Labels, remedy: str) -> None:
    if classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            f"Unknown label type: y looks continuous ({_show(classes[classes % 1 != 0])}); {remedy}"
        )


def find_order(order: Any, y: Any, classes: Labels) -> Labels:
    """The grades, lowest first: from `order`, an ordered categorical `y`, or their own values."""
    dtype = getattr(y, "dtype", None)
    if order is None and isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        order = dtype.categories
    elif order is None and type(dtype).__name__ == "Enum":  # of polars
        order = y.dtype.categories
    if order is not None:
        grades = check_labels(list(order), name="order")
        if len(np.unique(grades)) < len(grades):
            raise ValueError(f"order repeats a grade ({_show(grades)}); list each once")
        _refuse_recoded(classes, grades)
        return grades
    refuse_continuous(classes, "round it to grades, or list the grades in order=")
    if classes.dtype.kind in "biuf" or _are_intervals(classes):
        return classes.copy()
    if (ordered := numeric_order(classes.tolist(), _as_number)) is None:
        raise ValueError(
            f"the grades are words ({_show(classes)}), so their order is unknown; "
            "pass order=[lowest, ..., highest]"
        )
    return np.array(ordered, dtype=classes.dtype)


def numeric_order(labels: list[Any], number_of: Callable[[str], float | None]) -> list[Any] | None:
    """The distinct labels by their numbers, or None unless each has a number of its own."""
    by_number = {n: label for label in labels if (n := number_of(str(label))) is not None}
    return [by_number[n] for n in sorted(by_number)] if len(by_number) == len(labels) else None


def _refuse_recoded(classes: Labels, grades: Labels) -> None:
    """Such codes may count in sorted order or in the user's own, and nothing tells which."""
    codes = set(classes.tolist()) if classes.dtype.kind in "iu" else set()
    if codes <= set(range(len(grades))) and codes - set(grades.tolist()):
        raise ValueError(
            f"y has the unknown grade {min(codes - set(grades.tolist()))}: it holds "
            f"{_show(classes)}, and order lists {_show(grades)}. scikit-learn's "
            "cross_val_predict, VotingClassifier and CalibratedClassifierCV recode labels so; "
            "leave out order=, and give them the ranks, y = pandas.Categorical(y, order).codes"
        )


def positions(labels: Labels, known: Labels, noun: str, name: str = "y") -> NDArray[np.int64]:
    """Where each label stands in `known`."""
    place = {label: index for index, label in enumerate(known.tolist())}
    found = np.array([place.get(label, -1) for label in labels.tolist()], dtype=np.int64)
    if (found < 0).any():
        row = found.argmin()
        remedy = "correct it" + (", or list it in order=" if noun == "grade" else "")
        raise ValueError(
            f"{name} has the unknown {noun} {_show(labels[[row]])} at row {row} (counted from 0), "
            f"not one of {_show(known)}; {remedy}"
        )
    return found


def to_json(labels: Labels) -> dict[str, Any]:
    if _are_intervals(labels):
        return {"dtype": "interval", "values": list(map(str, labels))}
    dtype = "str" if labels.dtype.kind == "U" else labels.dtype.name
    return {"dtype": dtype, "values": labels.tolist()}


def from_json(stored: dict[str, Any]) -> Labels:
    if stored["dtype"] == "interval":
        stored = {"dtype": "object", "values": list(map(_parse_interval, stored["values"]))}
    values, dtype = stored["values"], np.dtype(stored["dtype"])
    if not isinstance(values, list) or not 2 <= len(values) <= MAX_CLASSES:
        raise ValueError(f"it must list 2 to {MAX_CLASSES:,} labels")
    if dtype.kind not in "biufUO" or dtype.itemsize > 8:
        raise ValueError(f"its labels have the type {dtype}")
    if len(values) * max(len(str(value)) for value in values) > 1 << 26:
        raise ValueError("its labels are too long")
    labels = check_labels(values, name="its list of labels").astype(dtype)
    if labels.tolist() != values or len(set(values)) < len(values):
        raise ValueError("its labels repeat, or do not fit their type")
    return labels


def _are_intervals(labels: Labels) -> bool:
    """Of numbers, as `pandas.cut` gives them."""
    return labels.dtype == object and all(
        isinstance(label, pd.Interval) and isinstance(label.left, Real) for label in labels
    )


def _parse_interval(text: str) -> Any:
    """Intervals are stored as they print, since JSON has no infinity."""
    ends = [
        int(end) if end.lstrip("-").isdecimal() else float(end) for end in text[1:-1].split(", ")
    ]
    closed: Any = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}[text[0] + text[-1]]
    return pd.Interval(ends[0], ends[1], closed)


def _as_number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


def _show(labels: Labels, most: int = 12) -> str:
    return ", ".join(map(repr, labels[:most].tolist())) + (", ..." if len(labels) > most else "")
