"""How often something happens, such as a false alarm, and how well the data tells that."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

CONFIDENCE = 0.95


class Rate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, events: NDArray[np.bool_], groups: NDArray[Any]) -> "Rate":
        """With Clopper and Pearson's interval, which stays right for a handful of events.

        A group's examples may all be copies, so they count as Kish's effective sample size.
        """
        sizes = np.unique(groups, return_counts=True)[1]
        value, count = float(events.mean()), sizes.sum() ** 2 / np.square(sizes).sum()
        hits, misses, tail = value * count, (1 - value) * count, (1 - CONFIDENCE) / 2
        low = beta.ppf(tail, hits, misses + 1) if value > 0 else 0
        high = beta.isf(tail, hits + 1, misses) if value < 1 else 1
        return cls(value, float(low), float(high))
