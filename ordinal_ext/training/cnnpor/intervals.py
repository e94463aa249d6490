"""Runs of grades that hold the truth, by split conformal prediction.

A row's runs are nested: they grow from its likeliest grade, taking in the likelier grades first and
all that lie between them. A grade's conformity is the probability that the run has still to take in
when the grade's turn comes. It is 1 for the likeliest grade, and falls towards both ends.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ordinal_ext.training.cnnpor.decoding import Floats


def conformity(probabilities: Tensor) -> Tensor:
    """`[N, grades]`, from probabilities of all the grades in their order."""
    from_below, from_above = probabilities.cummax(1)[0], probabilities.flip(1).cummax(1)[0].flip(1)
    envelope = torch.minimum(from_below, from_above)
    ascending, order = envelope.sort(dim=1, stable=True)
    # Summed from the least likely grade, so that small tails keep their precision.
    tails = probabilities.gather(1, order).cumsum(1)
    return tails.gather(1, torch.searchsorted(ascending, envelope, right=True) - 1)


def one_for_each_group(held_out: Floats, weights: Floats) -> Floats:
    """Sorted conformities, where each group weighs 1: the j-th highest has weight j at or above it.

    Treating those as single rows keeps the promise for a row of a new group. That is hierarchical
    conformal prediction, rounded to whole groups.
    """
    descending = np.argsort(-held_out, kind="stable")
    reached = weights[descending].cumsum()
    totals = np.arange(round(reached[-1]), 0, -1)
    places = np.searchsorted(reached, totals - 1e-6).clip(max=len(reached) - 1)
    return np.asarray(held_out[descending[places]])


def least_conformity(held_out: Floats | None, coverage: float) -> float:
    """What a grade needs to be in the run, given the conformity of held-out rows' true grades.

    With none, the model's probabilities are trusted as they are.
    """
    if held_out is None:
        return 1 - coverage
    # Without the allowance, 0.07 * 100 would count as 8.
    needed = max(1, math.ceil((len(held_out) + 1) * coverage - 1e-9))
    return float(np.sort(held_out)[-needed]) if needed <= len(held_out) else 0.0


def runs(conformities: Tensor, least: float, predicted: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last place of each row's run, stretched to hold its `predicted` place."""
    # Rows that tie with the bound must not fall out by rounding.
    inside = conformities >= least * (1 - 1e-9)
    inside[torch.arange(len(inside)), predicted] = True
    return inside.int().argmax(1), inside.shape[1] - 1 - inside.flip(1).int().argmax(1)
