"""All that follows from one pass of the network over some inputs."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ordinal_ext.training.cnnpor import intervals
from ordinal_ext.training.cnnpor.calibration import fit_temperature
from ordinal_ext.training.cnnpor.decoding import Floats, Integers, decode, fit_kappa_cuts


@dataclass(frozen=True)
class Grades:
    """A rank counts the grades that training saw, and a step counts all in the order."""

    logits: Tensor  # [N, ranks], before the temperature
    scores: Floats
    steps: Integers  # of each rank
    num_steps: int
    temperature: float = 1.0
    kappa_cuts: Floats | None = None
    conformity: Floats | None = None  # of held-out rows' true grades

    @property
    def probabilities(self) -> Floats:
        return (self.logits / self.temperature).softmax(1).numpy()

    def ranks(self, how: str) -> Integers:
        return decode(self.probabilities, how, self.steps, self.kappa_cuts)

    def interval(self, how: str, coverage: float) -> tuple[Integers, Integers]:
        """The lowest and the highest step of each row's run."""
        least = intervals.least_conformity(self.conformity, coverage)
        predicted = torch.from_numpy(self.steps[self.ranks(how)])
        low, high = intervals.runs(self._conformities(), least, predicted)
        return low.numpy(), high.numpy()

    def calibrated(self, truth: Integers) -> "Grades":
        """With all that can be fitted to these rows' true steps."""
        seen = np.isin(truth, self.steps)
        ranks = torch.from_numpy(np.searchsorted(self.steps, truth[seen]))
        tempered = replace(
            self, temperature=fit_temperature(self.logits[torch.from_numpy(seen)], ranks)
        )
        return replace(
            tempered,
            kappa_cuts=fit_kappa_cuts(tempered.probabilities, truth, self.steps),
            conformity=np.sort(self._conformities().numpy()[np.arange(len(truth)), truth]),
        )

    def _conformities(self) -> Tensor:
        # Without the temperature: it was fitted on the same rows, which would void the promise.
        probabilities = self.logits.new_zeros(len(self.logits), self.num_steps)
        probabilities[:, self.steps] = self.logits.softmax(1)
        return intervals.conformity(probabilities)
