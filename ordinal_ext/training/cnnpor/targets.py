"""The ranks and the weights of the training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ordinal_ext.data.arrays import as_array
from ordinal_ext.settings.cnnpor import Settings
from ordinal_ext.training.cnnpor.decoding import Floats, Integers


@dataclass(frozen=True)
class Targets:
    """What is to be learnt of each training row."""

    ranks: Tensor
    sample_weight: Tensor | None
    class_weight: Tensor  # by rank
    groups: Tensor | None = None  # each row's, numbered from 0, if any rows share one

    @property
    def weights(self) -> Tensor:
        by_class = self.class_weight[self.ranks]
        return by_class if self.sample_weight is None else by_class * self.sample_weight

    def count_groups(self, rows: Tensor) -> int:
        """How many independent examples these rows amount to."""
        return len(rows if self.groups is None else self.groups[rows].unique())


def check_weights(sample_weight: Any, count: int) -> Floats | None:
    if sample_weight is None:
        return None
    try:
        weights = as_array(sample_weight).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers ({error})") from None
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has shape {weights.shape}; give one for each of {count}")
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            f"sample_weight is {weights[valid.argmin()]} at row {valid.argmin()} (counted from 0); "
            "give finite weights of at least 0"
        )
    if not weights.any():
        raise ValueError("every sample_weight is zero; give some examples a weight")
    return weights


def make_targets(
    settings: Settings, indices: Integers, weights: Floats | None, seen: list[Any], order: list[Any]
) -> Targets:
    """A row's rank counts only the grades that were `seen`, which are listed lowest first."""
    ranks = torch.from_numpy(np.unique(indices, return_inverse=True)[1])
    sample_weight = None if weights is None else torch.from_numpy(weights)
    if sample_weight is not None and settings.reduction == "mean":
        sample_weight = sample_weight / sample_weight.max()  # The loss works in float32.
    totals = ranks.bincount(sample_weight).double()
    if settings.class_weight == "balanced":
        return Targets(ranks, sample_weight, totals.mean() / totals)
    given = settings.class_weight or {}
    unknown = given.keys() - set(order)
    if unknown and set(seen) - given.keys():
        raise ValueError(f"class_weight names {unknown.pop()!r}, which is not a grade")
    return Targets(ranks, sample_weight, totals.new_tensor([given.get(grade, 1) for grade in seen]))
