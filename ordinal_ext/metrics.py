"""Metrics for the top of a ranked list, and for ordered grades.

Each takes the whole data set at once, as lists, arrays or tensors, and returns a float. Most are
not means over rows, so an average over batches would be wrong.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ordinal_ext.ops._arguments import check_at_least, check_integer, check_real

__all__ = [
    "calibration_error",
    "macro_mae",
    "mae",
    "pos_at_top",
    "precision_at_k",
    "quadratic_kappa",
    "ranked_probability_score",
    "tpr_at_fpr",
]

_Values = Tensor | ArrayLike


def pos_at_top(y_true: _Values, y_score: _Values) -> float:
    """The share of positives (`y_true > 0`) that score strictly above every negative."""
    positives, negatives = _scores_by_class(y_true, y_score)
    return float(np.mean(positives > negatives.max()))


def tpr_at_fpr(y_true: _Values, y_score: _Values, fpr: float) -> float:
    """The largest share of positives above a threshold that passes at most `fpr` of negatives."""
    if not 0 <= check_real("fpr", fpr) <= 1:
        raise ValueError(f"fpr is {fpr}, but must be from 0 to 1")
    positives, negatives = _scores_by_class(y_true, y_score)
    # Comparing rates avoids floor(0.29 * 100), which is 28.
    allowed = np.count_nonzero(np.arange(1, len(negatives) + 1) / len(negatives) <= fpr)
    if allowed == len(negatives):
        return 1.0
    return float(np.mean(positives > np.sort(negatives)[-1 - allowed]))


def precision_at_k(y_true: _Values, y_score: _Values, k: int) -> float:
    """The share of positives among the `k` highest scores. In a tie, negatives come first."""
    positives, negatives = _scores_by_class(y_true, y_score)
    scores = np.concatenate([positives, negatives])
    if not 1 <= check_integer("k", k) <= len(scores):
        raise ValueError(f"k is {k}, but must be from 1 to the number of rows, {len(scores)}")
    top = np.argsort(scores, kind="stable")[-int(k) :]
    return float(np.mean(top < len(positives)))


def mae(y_true: _Values, y_pred: _Values, *, order: Iterable[Any] | None = None) -> float:
    """The mean distance between true and predicted grades.

    Distances are between indices into `order`, which lists the grades from the lowest. Without it
    they are differences of the labels, which must be integers.
    """
    true, predicted = _grade_positions(y_true, y_pred, order)
    return float(np.mean(np.abs(true - predicted)))


def macro_mae(y_true: _Values, y_pred: _Values, *, order: Iterable[Any] | None = None) -> float:
    """The `mae` of each grade in `y_true`, averaged, so that a rare grade counts as much as any."""
    true, predicted = _grade_positions(y_true, y_pred, order)
    _, grade, rows = np.unique(true, return_inverse=True, return_counts=True)
    return float(np.mean(np.bincount(grade, weights=np.abs(true - predicted)) / rows))


def quadratic_kappa(
    y_true: _Values, y_pred: _Values, *, order: Iterable[Any] | None = None
) -> float:
    """Cohen's kappa with squared distances, as in `mae`: 1 if all agree, and 0 for chance."""
    true, predicted = _grade_positions(y_true, y_pred, order)
    observed = np.mean((true - predicted) ** 2)
    by_chance = true.var() + predicted.var() + (true.mean() - predicted.mean()) ** 2
    return 1.0 if observed == 0 else float(1 - observed / by_chance)


def ranked_probability_score(
    y_true: _Values,
    proba: _Values,
    *,
    labels: Iterable[Any] | None = None,
    order: Iterable[Any] | None = None,
) -> float:
    """The mean squared error of the cumulative probability, over rows and the order's K − 1 cuts.

    `labels` names the columns of `proba` `[N, columns]`. By default they are the sorted grades, as
    `predict_proba` gives them. `order` lists the K grades from the lowest, and words need it.
    """
    grades = None if order is None else _listed("order", order)
    true, table, columns = _probabilities(y_true, proba, labels, grades)
    if grades is None:
        grades = sorted({*columns, *true.tolist()}, key=_number)
    if len(grades) < 2:
        raise ValueError(f"there is only one grade, {grades[0]!r}, so the order has no cut")
    ordered = np.zeros((len(true), len(grades)))
    ordered[:, _grade_indices("labels", np.array(columns, dtype=object), grades).astype(int)] = (
        table
    )
    reached = _grade_indices("y_true", true, grades)[:, None] <= np.arange(len(grades) - 1)
    return float(np.mean((ordered.cumsum(1)[:, :-1] - reached) ** 2))


def calibration_error(
    y_true: _Values, proba: _Values, *, labels: Iterable[Any] | None = None, bins: int = 10
) -> float:
    """The expected calibration error of the likeliest grade, in `bins` of equal width.

    It is the distance between mean confidence and accuracy in each bin, averaged over rows. A bin
    holds its upper edge. `labels` is as in `ranked_probability_score`.
    """
    bins = check_at_least("bins", bins, 1)
    true, table, columns = _probabilities(y_true, proba, labels, None)
    if len({isinstance(label, str) for label in (*columns, *true.tolist())}) > 1:
        raise ValueError(f"y_true and labels {columns} mix words with numbers")
    confidence, right = table.max(1), np.array(columns, dtype=object)[table.argmax(1)] == true
    # Rounding keeps 0.07, which times 100 exceeds 7, in the bin that ends there.
    _, which = np.unique(np.ceil((confidence * bins).round(9)).clip(1, bins), return_inverse=True)
    return float(np.abs(np.bincount(which, weights=confidence - right)).sum() / len(true))


def _probabilities(
    y_true: _Values, proba: _Values, labels: Iterable[Any] | None, grades: list[Any] | None
) -> tuple[NDArray[Any], NDArray[np.float64], list[Any]]:
    """The truth, the checked probabilities, and the label of each of their columns."""
    true, table = _vector("y_true", y_true), _array(proba).astype(np.float64)
    if table.ndim != 2 or len(table) != len(true):
        raise ValueError(f"proba must be [{len(true)}, grades], but is {list(table.shape)}")
    # The tolerance is that of bfloat16.
    if not (valid := (table >= 0).all(1) & (np.abs(table.sum(1) - 1) < 0.02)).all():
        raise ValueError(f"proba[{valid.argmin()}] must hold probabilities that sum to 1")
    if labels is None:
        columns, source = sorted(grades or set(true.tolist())), "order" if grades else "y_true"
        if not grades and columns[0] == 0 and set(columns) <= set(range(table.shape[1])):
            columns = list(range(table.shape[1]))  # ranks, as the losses number them
    else:
        columns, source = _listed("labels", labels), "labels"
    if len(columns) != table.shape[1]:
        raise ValueError(
            f"proba has {table.shape[1]} columns, but {source} has {len(columns)} grades: "
            "name each column in labels, such as the model's classes_"
        )
    return true, table, columns


def _number(grade: Any) -> Any:
    if isinstance(grade, str):
        raise ValueError(f"{grade!r} is not a number: pass order, the grades from the lowest")
    return grade


def _array(values: Any) -> NDArray[Any]:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values  # NumPy lacks bfloat16
    return np.asarray(values)


def _vector(name: str, values: Any) -> NDArray[Any]:
    array = _array(values)
    if array.size == 0 or array.shape not in ((array.size,), (array.size, 1)):
        raise ValueError(f"{name} must be [N] with N > 0, but is {list(array.shape)}")
    array = array.ravel()
    if array.dtype == object and all(isinstance(value, (int, float, np.number)) for value in array):
        array = np.array(array.tolist())
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise ValueError(f"{name}[{np.isnan(array).argmax()}] is NaN")
    return array


def _two_vectors(y_true: _Values, name: str, values: _Values) -> dict[str, NDArray[Any]]:
    true, other = _vector("y_true", y_true), _vector(name, values)
    if len(true) != len(other):
        raise ValueError(f"y_true has {len(true)} rows, but {name} has {len(other)}")
    return {"y_true": true, name: other}


def _scores_by_class(y_true: _Values, y_score: _Values) -> tuple[NDArray[Any], NDArray[Any]]:
    vectors = _two_vectors(y_true, "y_score", y_score)
    for name, values in vectors.items():
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, but is {values.dtype}")
    positive, scores = vectors["y_true"] > 0, vectors["y_score"]
    if positive.all() or not positive.any():
        absent = "negative (0 or below)" if positive.all() else "positive (above 0)"
        raise ValueError(f"y_true needs both classes, but has no {absent}")
    return scores[positive], scores[~positive]


def _grade_positions(
    y_true: _Values, y_pred: _Values, order: Iterable[Any] | None
) -> list[NDArray[np.float64]]:
    vectors = _two_vectors(y_true, "y_pred", y_pred)
    if order is None:
        return [_whole_numbers(name, values) for name, values in vectors.items()]
    grades = _listed("order", order)
    return [_grade_indices(name, values, grades) for name, values in vectors.items()]


def _listed(name: str, given: Iterable[Any]) -> list[Any]:
    if isinstance(given, (str, set, frozenset)):
        how = "from the lowest" if name == "order" else "of the columns"
        raise TypeError(f"{name} must list the grades {how}, but is {given!r}")
    grades: list[Any] = given.tolist() if isinstance(given, (Tensor, np.ndarray)) else list(given)
    if len(set(grades)) < len(grades):
        raise ValueError(f"{name} repeats a grade: {grades}")
    return grades


def _whole_numbers(name: str, values: NDArray[Any]) -> NDArray[np.float64]:
    if values.dtype.kind in "biuf":
        numbers = values.astype(np.float64)
        values = values[np.isinf(numbers) | (numbers != numbers.round())]
        if len(values) == 0:
            return numbers
    raise ValueError(
        f"{name} holds {values[:1].tolist()[0]!r}, which is not an integer: "
        "pass order, the grades from the lowest"
    )


def _grade_indices(name: str, values: NDArray[Any], grades: list[Any]) -> NDArray[np.float64]:
    index_of = {grade: index for index, grade in enumerate(grades)}
    try:
        return np.array([index_of[value] for value in values.tolist()], dtype=np.float64)
    except KeyError as unknown:
        raise ValueError(f"{name} holds {unknown}, which is not in order {grades}") from None
