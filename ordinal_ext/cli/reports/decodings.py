"""Notices when another decoding of the same probabilities would have done better."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ordinal_ext import metrics
from ordinal_ext.cli.reports.predictions import GradePredictions

Measure = Callable[[NDArray[Any], NDArray[Any]], float]

# What each decoding aims at, and the sign of a gain.
_AIMS: dict[str, tuple[str, Measure, int]] = {
    "argmax": ("accuracy", lambda truth, predicted: float(np.mean(truth == predicted)), 1),
    "median": ("mae", metrics.mae, -1),
    "kappa": ("qwk", metrics.quadratic_kappa, 1),
}
_LEAST_GAIN = 0.02
_LEAST_GROUPS = 30
_BLOCKS = 20


def better_decodings(predictions: GradePredictions) -> list[dict[str, Any]]:
    """Those that gain, on their own measure, more than a trifle and more than a standard error."""
    groups = predictions["group"]
    if groups.max() + 1 < _LEAST_GROUPS:
        return []
    true, used = predictions.indices("label"), predictions.indices("prediction")
    blocks = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _BLOCKS
    # All the rows, and then the jackknife's samples.
    samples = [blocks != block for block in range(-1, _BLOCKS)]
    found = []
    for how, (name, measure, sign) in _AIMS.items():
        if f"decoded_{how}" not in predictions.frame:
            continue
        other = predictions.indices(f"decoded_{how}")
        now, then = (np.array([measure(true[s], p[s]) for s in samples]) for p in (used, other))
        gains = sign * (then - now)
        if gains[0] > max(_LEAST_GAIN, gains[1:].std() * (_BLOCKS - 1) ** 0.5):
            found.append({"decode": how, "measure": name, "value": then[0], "instead_of": now[0]})
    return found
