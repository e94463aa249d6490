"""`ordinal-ext demo`: both models, each beside a baseline, on scikit-learn's own data."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from ordinal_ext import metrics
from ordinal_ext.training import CNNPOR, ConvMPT

_COVERAGE, _FPR = 0.8, 0.05


def run() -> None:
    # On problems this small, more threads only wait for each other, for minutes on a busy machine.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        _grade_patients()
        _detect_eights()
    finally:
        torch.set_num_threads(threads)
    print("Next, your own files: ordinal-ext train --help")


def _grade_patients() -> None:
    print("Ordered grades: the progression of diabetes, in five grades, from ten measurements")
    x, progression = load_diabetes(return_X_y=True)
    train, rest = train_test_split(np.arange(len(x)), test_size=0.5, random_state=0)
    held_out, test = train_test_split(rest, test_size=0.6, random_state=0)
    y = np.digitize(progression, np.quantile(progression[train], [0.2, 0.4, 0.6, 0.8]))

    model = CNNPOR(decode="median", random_state=0, verbose=True).fit(x[train], y[train])
    model.calibrate(x[held_out], y[held_out])

    median = np.full(len(test), np.median(y[train]), dtype=int)
    _show(
        f"mean absolute error on {len(test)} new patients, lower is better",
        (metrics.mae(y[test], model.predict(x[test])), "CNNPOR"),
        (metrics.mae(y[test], median), "baseline: always the median grade"),
    )
    low, high = model.predict_interval(x[test], _COVERAGE)
    _show(
        f"intervals, calibrated to hold the true grade {_COVERAGE:.0%} of the time",
        (np.mean((low <= y[test]) & (y[test] <= high)), "of them hold it"),
        (np.mean(high - low + 1), "grades in each, on average"),
    )
    print()


def _detect_eights() -> None:
    print("Bags: pages of six handwritten digits, labelled only by whether they have an 8")
    images, digits = load_digits(return_X_y=True)
    known, unseen = train_test_split(np.arange(len(digits)), test_size=0.5, random_state=0)
    rng = np.random.default_rng(0)
    train, held_out, test = (rng.choice(pool, (600, 6)) for pool in (known, unseen, unseen))

    def has_eight(pages: NDArray[Any]) -> Any:
        return (digits[pages] == 8).any(1)

    model = ConvMPT(random_state=0, verbose=True).fit(images[train], has_eight(train))
    model.calibrate(images[held_out], has_eight(held_out), fpr=_FPR)
    baseline = LogisticRegression(max_iter=2000).fit(images[train].mean(1), has_eight(train))

    pages, truth = images[test], has_eight(test)
    _show(
        f"share of new pages with an 8 that score above all {np.sum(~truth)} without (Pos@Top)",
        (model.score(pages, truth), "ConvMPT"),
        (
            metrics.pos_at_top(truth, baseline.decision_function(pages.mean(1))),
            "baseline: logistic regression on a page's mean",
        ),
    )
    alarms, peaks = model.predict(pages), np.argmax(model.instance_scores(pages), axis=1)
    pointed_at = digits[test[np.arange(len(test)), peaks]]
    _show(
        f"an alarm, calibrated to sound on at most {_FPR:.0%} of pages without an 8",
        (alarms[~truth].mean(), "of those raise it"),
        (alarms[truth].mean(), "of the pages with an 8 raise it"),
        (np.mean(pointed_at[truth] == 8), "of the pages with an 8 have their highest score on it"),
    )
    print()


def _show(measure: str, *results: tuple[Any, str]) -> None:
    lines = (f"    {value:.3f}  {meaning}" for value, meaning in results)
    print(f"  {measure}:", *lines, sep="\n", flush=True)
