import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import cohen_kappa_score, mean_absolute_error, roc_curve

from ordinal_ext import metrics

WORDS = ["low", "medium", "high"]


def test_a_constant_model_scores_nothing():
    labels, scores = [1, 1, 0, 0], [0.5] * 4
    assert metrics.pos_at_top(labels, scores) == 0
    assert metrics.tpr_at_fpr(labels, scores, 0.5) == 0
    assert [metrics.precision_at_k(labels, scores, k) for k in (2, 3, 4)] == [0, 1 / 3, 0.5]


def test_pos_at_top_spans_all_rows():
    assert metrics.pos_at_top([1, 1, 0, 0], [0.9, 0.5, 0.1, 0.7]) == 0.5


def test_scores_keep_their_precision():
    assert metrics.pos_at_top([1, -1], [1 + 1e-12, 1]) == 1
    assert metrics.pos_at_top([1, -1], torch.tensor([2**60 + 1, 2**60])) == 1
    assert metrics.pos_at_top([1, 1, -1], [np.inf, -np.inf, -np.inf]) == 0.5


@pytest.mark.parametrize("fpr", [0, 0.005, 0.01, 0.29, 0.57, 0.999, 1])
def test_tpr_at_fpr_is_a_point_of_the_roc_curve(fpr):
    labels = np.arange(400) >= 100
    scores = (np.random.default_rng(0).normal(size=400) + labels).round(2)
    false, true, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert metrics.tpr_at_fpr(labels, scores, fpr) == true[false <= fpr].max()


@pytest.mark.parametrize("order", [None, range(5)])
def test_absent_grades_do_not_shrink_distances(order):
    assert metrics.mae([0, 4], [4, 0], order=order) == 4
    assert metrics.macro_mae([0, 4], [4, 0], order=order) == 4
    kappa = metrics.quadratic_kappa([0, 1, 4, 4], [1, 0, 4, 1], order=order)
    assert kappa == pytest.approx(0.5417, abs=5e-5)


def test_distances_are_steps_of_the_order():
    assert metrics.mae([3, 7], [7, 7]) == 2
    assert metrics.mae([3, 7], [7, 7], order=torch.tensor([3, 5, 7])) == 1
    assert metrics.mae(pd.Series(["low", "high"]), ["high", "medium"], order=WORDS) == 1.5
    assert metrics.mae(np.uint8([0]), np.uint8([255])) == 255


def test_macro_mae_averages_the_true_grades():
    assert metrics.macro_mae([0, 0, 0, 1], [0, 0, 3, 5]) == (1 + 4) / 2


def test_grades_against_scikit_learn():
    true, predicted = np.random.default_rng(0).choice([0, 1, 2, 6], size=(2, 50))
    assert metrics.mae(true, predicted) == pytest.approx(mean_absolute_error(true, predicted))
    kappa = cohen_kappa_score(true, predicted, labels=range(7), weights="quadratic")
    assert metrics.quadratic_kappa(true, predicted) == pytest.approx(kappa)


def test_kappa_of_one_grade():
    assert metrics.quadratic_kappa([2, 2], [2, 2]) == 1
    assert metrics.quadratic_kappa([2, 2], [2, 3]) == 0


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        np.array,
        lambda values: pd.Series(values, index=[9, 8, 7], dtype=object),
        lambda values: torch.tensor(values)[:, None],
        lambda values: torch.tensor(values, dtype=torch.bfloat16, requires_grad=True),
    ],
)
def test_any_container_gives_a_float(container):
    true, other = container([0, 1, 2]), container([1, 1, 2])
    results = [
        metrics.pos_at_top(true, other),
        metrics.tpr_at_fpr(true, other, 0),
        metrics.precision_at_k(true, other, 2),
        metrics.mae(true, other),
        metrics.macro_mae(true, other, order=[0, 1, 2]),
        metrics.quadratic_kappa(true, other),
    ]
    assert results == pytest.approx([0.5, 0.5, 0.5, 1 / 3, 1 / 3, 2 / 3])
    assert {type(result) for result in results} == {float}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.pos_at_top([1, 2], [0, 1]), "no negative"),
        (lambda: metrics.precision_at_k([0, -1], [0, 1], 1), "no positive"),
        (lambda: metrics.pos_at_top([1, 0], [0, np.nan]), r"y_score\[1\] is NaN"),
        (lambda: metrics.pos_at_top([np.nan, 1, 0], [0, 1, 2]), r"y_true\[0\] is NaN"),
        (lambda: metrics.pos_at_top(["a", "b"], [0, 1]), "y_true must hold real numbers"),
        (lambda: metrics.pos_at_top([1, 0], np.eye(2)), r"y_score must be \[N\].*\[2, 2\]"),
        (lambda: metrics.tpr_at_fpr([1, 0], [0, 1], 5), "fpr is 5"),
        (lambda: metrics.precision_at_k([1, 0], [0, 1], 3), "k is 3"),
        (lambda: metrics.precision_at_k([1, 0], [0, 1], 0), "k is 0"),
        (lambda: metrics.mae([], []), "N > 0"),
        (lambda: metrics.mae([1, 2], [1]), "y_true has 2 rows, but y_pred has 1"),
        (lambda: metrics.mae([1], [np.nan]), r"y_pred\[0\] is NaN"),
        (lambda: metrics.mae([1], [1.5]), "y_pred holds 1.5.*pass order"),
        (lambda: metrics.mae(WORDS, WORDS), "y_true holds 'low'.*pass order"),
        (lambda: metrics.mae(["low"], ["top"], order=WORDS), "y_pred holds 'top'"),
        (lambda: metrics.mae([1], [1], order=[1, 2, 1]), "order repeats"),
        (lambda: metrics.mae([1], [1], order={1, 2}), "order must list"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_the_ranked_probability_score_follows_the_order_and_not_the_columns():
    score, words = metrics.ranked_probability_score, ["low", "mid", "high"]
    assert score([0], [[0.5, 0.3, 0.2]]) == pytest.approx(0.145)
    assert score([0], torch.tensor([[0.5, 0.3, 0.2]]), order=range(3)) == pytest.approx(0.145)
    assert score(["low"], [[0.2, 0.5, 0.3]], order=words) == pytest.approx(0.145)
    assert score(["low"], [[0.3, 0.2, 0.5]], labels=["mid", "high", "low"], order=words) == (
        pytest.approx(0.145)
    )
    assert score([7, 3, 5], np.eye(3)[[2, 0, 1]]) == 0


def test_a_grade_that_has_no_column_has_no_probability():
    score = metrics.ranked_probability_score
    assert score([1], [[0.5, 0.5]], labels=[0, 2]) == pytest.approx(0.25)
    assert score([0], [[0.5, 0.5]], labels=[0, 1], order=[0, 1, 2]) == pytest.approx(0.125)
    assert metrics.calibration_error([1], [[0.7, 0.3]], labels=[0, 2]) == pytest.approx(0.7)


def test_calibration_errors_cancel_only_within_a_bin():
    proba = [[0.95, 0.05], [0.95, 0.05], [0.4, 0.6], [0.45, 0.55]]
    truth = ["a", "b", "b", "b"]
    assert metrics.calibration_error(truth, proba) == pytest.approx((0.9 + 0.85) / 4)
    assert metrics.calibration_error(truth, proba, bins=1) == pytest.approx(0.05 / 4)
    assert metrics.calibration_error([0, 1], np.eye(2)) == 0


@pytest.mark.parametrize(
    ("truth", "proba", "options", "message"),
    [
        ([1], [[0.5, 0.3, 0.2]], {}, "3 columns, but y_true has 1 grades: name each column"),
        ([0, 1], [[0.5, 0.5]], {}, r"proba must be \[2, grades\]"),
        ([0, 1], [[0.5, 0.5], [2.0, -1.0]], {}, r"proba\[1\] must hold probabilities"),
        ([0, 1], [[np.nan, 0.5], [0.5, 0.5]], {}, r"proba\[0\] must hold probabilities"),
        ([0, 1], np.eye(2), {"labels": [1, 1]}, "labels repeats a grade"),
        (["0", "1"], np.eye(2), {"labels": [0, 1]}, "not a number|mix words with numbers"),
    ],
)
@pytest.mark.parametrize("name", ["ranked_probability_score", "calibration_error"])
def test_bad_probabilities_are_named(name, truth, proba, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(metrics, name)(truth, proba, **options)
