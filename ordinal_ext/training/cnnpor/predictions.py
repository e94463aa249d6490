"""All that follows from one pass of the network over some inputs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ordinal_ext.training.cnnpor import intervals
from ordinal_ext.training.cnnpor.calibration import fit_temperature
from ordinal_ext.training.cnnpor.decoding import Floats, Integers, decode, fit_kappa_cuts


def mean_in_order(values: Tensor) -> Tensor:
    """Over the first axis. Unlike `mean`, a row's bits do not depend on the other rows."""
    return values.cumsum(0)[-1] / len(values)


class Imputed(NamedTuple):
    """The rows that have missing values, and their logits `[imputations, rows, ranks]`."""

    rows: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Predictions:
    """A rank counts the grades that training saw, and a grade index counts all in the order."""

    logits: Tensor  # [N, ranks], before the temperature
    scores: Floats
    indices: Integers  # of each rank
    num_grades: int
    temperature: float = 1.0
    kappa_cuts: Floats | None = None
    conformity: Floats | None = None  # of held-out rows' true grades
    imputed: Imputed | None = None

    @property
    def probabilities(self) -> Floats:
        return self._probabilities(self.temperature).numpy()

    def ranks(self, how: str) -> Integers:
        return decode(self.probabilities, how, self.indices, self.kappa_cuts)

    @property
    def decodings(self) -> list[str]:
        return ["argmax", "median", *([] if self.kappa_cuts is None else ["kappa"])]

    def predicted_indices(self, how: str) -> Integers:
        return self.indices[self.ranks(how)]

    def over_all_grades(self, probabilities: Floats) -> Floats:
        """With a column of zeros for each grade that training did not see."""
        spread = np.zeros((len(probabilities), self.num_grades))
        spread[:, self.indices] = probabilities
        return spread

    def interval(self, how: str, coverage: float) -> tuple[Integers, Integers]:
        """The lowest and the highest index of each row's run."""
        least = intervals.least_conformity(self.conformity, coverage)
        predicted = torch.from_numpy(self.predicted_indices(how))
        low, high = intervals.runs(self._conformities(), least, predicted)
        return low.numpy(), high.numpy()

    def calibration(
        self, truth: Integers, weights: Floats | None = None
    ) -> tuple[float, Floats, Floats]:
        """The temperature, kappa's cuts and the conformities, from these rows' true indices.

        `weights` gives each group of rows a total of 1.
        """
        weights = np.ones(len(truth)) if weights is None else weights
        seen = torch.from_numpy(np.isin(truth, self.indices))
        ranks = torch.from_numpy(np.searchsorted(self.indices, truth))
        temperature = fit_temperature(self.logits[seen], ranks[seen], torch.tensor(weights)[seen])
        cuts = fit_kappa_cuts(
            self._probabilities(temperature).numpy(), truth, self.indices, weights
        )
        conformity = self._conformities().numpy()[np.arange(len(truth)), truth]
        return temperature, cuts, intervals.one_for_each_group(conformity, weights)

    def _probabilities(self, temperature: float) -> Tensor:
        probabilities = (self.logits / temperature).softmax(1)
        if self.imputed is not None:
            rows, logits = self.imputed
            probabilities[rows] = mean_in_order((logits / temperature).softmax(2))
        return probabilities

    def _conformities(self) -> Tensor:
        # Without the temperature: it was fitted on the same rows, which would void the promise.
        probabilities = self.over_all_grades(self._probabilities(1.0).numpy())
        return intervals.conformity(torch.from_numpy(probabilities))
