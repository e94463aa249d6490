"""From probabilities to grades. `indices` has each column's grade index in the whole order."""

import numpy as np
from numpy.typing import NDArray
from sklearn.isotonic import IsotonicRegression

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def decode(probabilities: Floats, how: str, indices: Integers, cuts: Floats | None) -> Integers:
    """Each row's column: the likeliest, the median, or by its expected index among kappa's cuts."""
    if how == "argmax":
        return np.asarray(probabilities.argmax(1))
    if how == "median":
        return np.asarray((probabilities.cumsum(1) < 0.5).sum(1))
    if cuts is None:
        raise ValueError(
            "decode='kappa' needs cuts, which this model lacks; call calibrate on held-out "
            "examples, or train with recipe='calibrated'"
        )
    return np.searchsorted(cuts, probabilities @ indices)


def fit_kappa_cuts(
    probabilities: Floats, truth: Integers, indices: Integers, weights: Floats | None = None
) -> Floats:
    """The cuts of the expected grade index that give the highest kappa against `truth`.

    Kappa is a ratio of two means over rows. Some prediction beats a kappa of κ if and only if the
    grade nearest to `mean + (E[truth | expected] − mean) / κ` does, so that rule is repeated with
    its own kappa until it gains no more (Dinkelbach's method). Among rising rules, the isotonic
    regression stands for `E`, and the optimum is exact.
    """
    midway: Floats = (indices[1:] + indices[:-1]) / 2
    if len(np.unique(truth)) < 2:
        return midway
    order = np.argsort(expected := probabilities @ indices)
    expected, truth = expected[order], truth[order]
    shares = np.ones(len(truth)) if weights is None else weights[order]
    shares = shares / shares.sum()
    centred = truth - (mean := shares @ truth)
    fitted = IsotonicRegression().fit_transform(expected, centred, sample_weight=shares)

    def rule(kappa: float) -> tuple[float, Integers]:
        columns = np.searchsorted(midway, mean + fitted / kappa)
        predicted = indices[columns] - mean
        return 2 * shares @ (centred * predicted) / (shares @ (centred**2 + predicted**2)), columns

    best, columns = rule(1e-6)
    if best < 1e-6:
        return midway
    while (better := rule(best))[0] > best:
        best, columns = better
    # Each cut lies midway between the rows on its two sides.
    edges = np.concatenate(
        [[indices[0] - 1], (expected[1:] + expected[:-1]) / 2, [indices[-1] + 1]]
    )
    return edges[np.searchsorted(columns, np.arange(1, len(indices)))]
