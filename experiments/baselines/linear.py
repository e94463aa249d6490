"""Linear scorers for the top of a list, each class against the rest.

Each takes rows `[n, d]` and 0/1 targets `[n, tasks]`, and returns weights `[d, tasks]`. `C` weighs
a mean loss against `½‖w‖²`.
"""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

import ordinal_ext as ox
from experiments.baselines.loop import Schedule, descend


def logistic_regression(x: Tensor, targets: Tensor, C: float) -> Tensor:
    model = LogisticRegression(C=C / len(x), max_iter=1000)
    return torch.tensor(np.array([model.fit(x, y).coef_[0] for y in targets.T])).T.to(x)


def top_push(x: Tensor, targets: Tensor, C: float) -> Tensor:
    """Li, Jin and Zhou's TopPush with the hinge, solved in the dual."""
    solutions = [ox.solve_top_push(x, y, C1=C / int(y.sum())) for y in targets.T]
    return torch.stack([u for _, u, _ in solutions], dim=1).to(x)


def infinite_push(x: Tensor, targets: Tensor, C: float) -> Tensor:
    """Agarwal's InfinitePush, by subgradient descent.

    Its loss is the greatest, over the negatives, of the mean hinge against the positives. The
    hinge is monotone, so the top negative attains it: this is TopPush's objective in the primal.
    """
    loss = ox.nn.PosAtTopLoss()
    return _minimise(x, targets.shape[1], C, lambda scores: loss(scores, targets))


def accuracy_at_the_top(x: Tensor, targets: Tensor, C: float) -> Tensor:
    """Boyd et al.'s hinges around the top quantile, whose share is that of the positives.

    They solve one QP for every row that could be the quantile; this descends through it instead.
    """
    counts = targets.sum(0, keepdim=True)
    signs = 2 * targets - 1
    shares = torch.where(targets > 0, 1 / counts, 1 / (len(x) - counts))

    def loss(scores: Tensor) -> Tensor:
        quantile = scores.topk(int(counts.max()), dim=0).values.gather(0, counts - 1)
        return (shares * (1 - signs * (scores - quantile)).relu()).sum(0).mean()

    return _minimise(x, targets.shape[1], C, loss)


def _minimise(x: Tensor, tasks: int, C: float, mean_loss: Callable[[Tensor], Tensor]) -> Tensor:
    scorer = torch.nn.Linear(x.shape[1], tasks, bias=False, dtype=x.dtype)

    def objective(_: Tensor) -> Tensor:
        return scorer.weight.square().sum() / (2 * tasks) + C * mean_loss(scorer(x))

    lr = 0.3 / x.shape[1] ** 0.5
    descend(scorer, objective, len(x), Schedule(1, 200, len(x), lr, weight_decay=0))
    return scorer.weight.detach().T
