"""How often a task's alarm sounds, rightly and wrongly, and how well the data tells that."""

from typing import NamedTuple

from scipy.stats import binomtest

CONFIDENCE = 0.95


class Rate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, alarms: int, bags: int) -> "Rate":
        """With Clopper and Pearson's interval, which stays right for a handful of alarms."""
        return cls(alarms / bags, *map(float, binomtest(alarms, bags).proportion_ci(CONFIDENCE)))
