"""Temperatures, fitted to held-out rows by their likelihood."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor


def fit_blend(
    heads: Tensor, base: Tensor, ranks: Tensor, weights: Tensor, num_groups: float
) -> tuple[Tensor, float]:
    """Positive `w` for the logits `base + sum(w[i] * heads[i])`, and their mean log loss.

    `heads` is logits `[count, N, ranks]`. A log-normal prior about the plain mean, which weighs as
    a row or two, keeps `w` finite where the rows are few or all right. Against it, the rows weigh
    as much as their `num_groups` groups.
    """
    # Ranks first, so that the softmax runs along memory.
    heads, base = heads.double().transpose(1, 2).contiguous(), base.double()[:, None]
    weights = weights.double() / weights.double().mean().clamp(min=1e-300)
    weights = weights * (num_groups / max(1, len(ranks)))
    rows, count = torch.arange(len(ranks)), len(heads)
    at_truth = heads[:, ranks, rows] @ weights

    def likelihood(blend: Tensor) -> tuple[float, Tensor]:
        logs = (base + torch.tensordot(blend, heads, 1)).log_softmax(0)
        gradient = heads.flatten(1) @ (logs.exp() * weights).flatten() - at_truth
        return -float(logs[ranks, rows] @ weights), gradient

    def objective(logs: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        blend = torch.from_numpy(np.exp(logs) / count)
        loss, gradient = likelihood(blend)
        return loss + float(logs @ logs) / 2, (gradient * blend).numpy() + logs

    found = minimize(
        objective, np.zeros(count), jac=True, bounds=[(-12, 12)] * count, options={"ftol": 1e-7}
    )
    blend = torch.from_numpy(np.exp(found.x) / count)
    return blend, likelihood(blend)[0] / max(1, num_groups)


def fit_temperature(logits: Tensor, ranks: Tensor, weights: Tensor) -> float:
    no_base = logits.new_zeros(logits.shape[1])
    return 1 / float(fit_blend(logits[None], no_base, ranks, weights, float(weights.sum()))[0])
