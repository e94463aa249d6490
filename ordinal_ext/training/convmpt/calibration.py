"""From held-out scores to a cutoff with a promised false-alarm rate, and to probabilities.

`scores` and `positive` are `[bags, tasks]`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from ordinal_ext.data.groups import Groups
from ordinal_ext.settings import POSITIVE, Rule

Floats = NDArray[np.float64]

_SHARE = Rule("a number above 0 and below 1", lambda x: POSITIVE.allows(x) and x < 1)
# Numbers as close as this are equal but for rounding.
_ROUNDING = 1e-12


def check_promise(
    positive: NDArray[np.bool_],
    classes: Sequence[Any],
    fpr: float,
    confidence: float,
    groups: Groups | None = None,
) -> None:
    """Even the highest of n negatives has a rate above `fpr` with probability (1 - fpr)ⁿ."""
    _SHARE.check("fpr", fpr)
    _SHARE.check("confidence", confidence)
    needed = np.ceil(math.log(_risk(confidence)) / math.log1p(-fpr)).clip(min=1)
    counts = [len(_highest_negatives(np.zeros(len(task)), task, groups)) for task in positive.T]
    if (least := min(counts)) >= needed:
        return
    asked = f"fpr={fpr:g} with confidence={confidence:g} needs {needed:.0f}"
    label = classes[counts.index(least)]
    if groups is None:
        fault = f"negative bags, but only {least} are not {label!r}; add negatives"
    else:
        fault = f"groups with a negative bag, but only {least} have one that is not {label!r}"
        fault += "; add groups"
    raise ValueError(f"{asked} {fault}, or raise fpr")


def find_cutoffs(
    scores: Floats,
    positive: NDArray[np.bool_],
    fpr: float,
    confidence: float,
    groups: Groups | None = None,
) -> Floats:
    """Each task's lowest negative score that keeps the promise (Tong, Feng and Li, 2018).

    With j negatives above it, a score's true rate exceeds `fpr` with probability at most
    P(Binomial(n, fpr) ≤ j). Ties only lower that, since an alarm is strictly above the cutoff.
    A group counts as its highest negative, so the rate bounds an alarm on any of a new group's.
    """
    cutoffs = []
    for column, is_positive in zip(scores.T, positive.T, strict=True):
        descending = np.sort(_highest_negatives(column, is_positive, groups))[::-1]
        risks = stats.binom.cdf(np.arange(len(descending)), len(descending), float(fpr))
        cutoffs.append(descending[np.count_nonzero(risks[1:] <= _risk(confidence))])
    return np.array(cutoffs)


def margins(scores: Floats, cutoffs: Floats) -> Floats:
    """A score's last bits depend on its place in the batch, and must not make a tie an alarm."""
    return np.where(np.isclose(scores, cutoffs, _ROUNDING, _ROUNDING), 0.0, scores - cutoffs)


def fit_sigmoids(
    scores: Floats, positive: NDArray[np.bool_], groups: Groups | None = None
) -> Floats:
    """`[tasks, 2]`: the slope and the intercept of each task's log-odds (Platt, 1999)."""
    weights = np.ones(len(scores)) if groups is None else groups.weights
    tasks = zip(scores.T, positive.T, strict=True)
    return np.array([_fit_sigmoid(*task, weights) for task in tasks])


def probabilities(scores: Floats, sigmoids: Floats) -> Floats:
    """A column for each task; with one task, the negative class and then the positive."""
    log_odds = scores * sigmoids[:, 0] + sigmoids[:, 1]
    if len(sigmoids) == 1:
        log_odds = np.column_stack([-log_odds, log_odds])
    normalised: Floats = special.softmax(special.log_expit(log_odds), axis=1)
    return normalised


def _highest_negatives(
    scores: Floats, positive: NDArray[np.bool_], groups: Groups | None
) -> Floats:
    if groups is None:
        return scores[~positive]
    highest = np.full(len(groups.ids), -np.inf)
    np.maximum.at(highest, groups.codes[~positive], scores[~positive])
    return highest[highest > -np.inf]


def _risk(confidence: float) -> float:
    return (1 - float(confidence)) * (1 + _ROUNDING)


def _fit_sigmoid(
    scores: Floats, positive: NDArray[np.bool_], weights: Floats
) -> tuple[float, float]:
    # Platt's targets stop short of 0 and 1, so the slope is finite where the classes are apart.
    positives, negatives = weights[positive].sum(), weights[~positive].sum()
    targets = np.where(positive, 1 - 1 / (positives + 2), 1 / (negatives + 2))
    centre, spread = scores.mean(), max(scores.std(), math.sqrt(_ROUNDING))
    fitted = LogisticRegression(C=1e8, tol=1e-8).fit(
        np.tile((scores - centre) / spread, 2)[:, None],
        np.repeat([1, 0], len(scores)),
        sample_weight=np.concatenate([weights * targets, weights * (1 - targets)]),
    )
    slope = fitted.coef_.item() / spread
    return slope, fitted.intercept_.item() - slope * centre
