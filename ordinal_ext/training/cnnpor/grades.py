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

    @property
    def decodings(self) -> list[str]:
        return ["argmax", "median", *([] if self.kappa_cuts is None else ["kappa"])]

    def predicted_steps(self, how: str) -> Integers:
        return self.steps[self.ranks(how)]

    def over_all_steps(self, probabilities: Floats) -> Floats:
        """With a column of zeros for each grade that training did not see."""
        spread = np.zeros((len(probabilities), self.num_steps))
        spread[:, self.steps] = probabilities
        return spread

    def interval(self, how: str, coverage: float) -> tuple[Integers, Integers]:
        """The lowest and the highest step of each row's run."""
        least = intervals.least_conformity(self.conformity, coverage)
        predicted = torch.from_numpy(self.predicted_steps(how))
        low, high = intervals.runs(self._conformities(), least, predicted)
        return low.numpy(), high.numpy()

    def calibration(self, truth: Integers) -> tuple[float, Floats, Floats]:
        """The temperature, kappa's cuts and the conformities, from these rows' true steps."""
        seen = np.isin(truth, self.steps)
        ranks = torch.from_numpy(np.searchsorted(self.steps, truth[seen]))
        temperature = fit_temperature(self.logits[torch.from_numpy(seen)], ranks)
        tempered = replace(self, temperature=temperature).probabilities
        conformity = np.sort(self._conformities().numpy()[np.arange(len(truth)), truth])
        return temperature, fit_kappa_cuts(tempered, truth, self.steps), conformity

    def _conformities(self) -> Tensor:
        # Without the temperature: it was fitted on the same rows, which would void the promise.
        probabilities = self.over_all_steps(self.logits.softmax(1).numpy())
        return intervals.conformity(torch.from_numpy(probabilities))
