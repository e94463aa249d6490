"""What users try first on a graded table: ordinal logistic regression, and boosted trees."""

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.preprocessing import StandardScaler


class OrdinalLogistic:
    """The proportional-odds model on standardised features, with a ridge penalty of 1 / `C`."""

    def __init__(self, x: np.ndarray, y: np.ndarray, C: float = 1.0) -> None:
        self._scaler = StandardScaler().fit(x)
        self.classes_, ranks, counts = np.unique(y, return_inverse=True, return_counts=True)
        cuts = torch.from_numpy(counts.cumsum()[:-1] / len(y)).logit()
        self._cuts = torch.cat([cuts[:1], cuts.diff().log()]).requires_grad_()
        self._weight = torch.zeros(x.shape[1], dtype=torch.float64, requires_grad=True)
        rows, truth = torch.from_numpy(self._scaler.transform(x)).double(), torch.from_numpy(ranks)
        solver = torch.optim.LBFGS(
            [self._cuts, self._weight], max_iter=200, line_search_fn="strong_wolfe"
        )

        def loss() -> torch.Tensor:
            solver.zero_grad()
            value = F.nll_loss(self._probabilities(rows).clamp(min=1e-15).log(), truth)
            value = value + self._weight.square().sum() / (2 * C * len(y))
            value.backward()
            return value

        solver.step(loss)

    def _probabilities(self, rows: torch.Tensor) -> torch.Tensor:
        cuts = torch.cat([self._cuts[:1], self._cuts[1:].exp()]).cumsum(0)
        below = (cuts - (rows @ self._weight)[:, None]).sigmoid()
        return F.pad(F.pad(below, (1, 0)), (0, 1), value=1).diff()

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        rows = torch.from_numpy(self._scaler.transform(x)).double()
        return self._probabilities(rows).detach().numpy()


def boosted_trees(x: np.ndarray, y: np.ndarray, seed: int = 0) -> HistGradientBoostingClassifier:
    """scikit-learn's, stopped early on a tenth of the rows."""
    rows = np.arange(len(y)).repeat(1 + (np.bincount(y)[y] == 1))  # Its split needs two of a grade.
    trees = HistGradientBoostingClassifier(early_stopping=True, random_state=seed)
    return trees.fit(x[rows], y[rows])


BASELINES = {
    "ordinal logistic": lambda x, y, seed: OrdinalLogistic(x, y),
    "boosted trees": boosted_trees,
}
