"""Fitting ConvMPT and its baselines to photos' patches, and measuring them as detectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments import ranking
from experiments.baselines.bags import AttentionNetwork
from experiments.datasets import Examples
from ordinal_ext import metrics

# The leaves of these folds choose every setting. The others choose nothing.
CHOOSING_FOLDS = [0, 1]


def _convmpt(train: Examples, test: Examples, seed: int, **settings: Any) -> np.ndarray:
    return ranking.fit_convmpt(train, seed=seed, **settings).margins(list(test.x))


def _attention(train: Examples, test: Examples, seed: int, **settings: Any) -> np.ndarray:
    torch.manual_seed(seed)
    return AttentionNetwork(train.x, train.y, **settings).decision_function(test.x)[:, 0]


def _logistic(train: Examples, test: Examples, seed: int, C: float) -> np.ndarray:
    known, new = (np.stack([bag.mean(0) for bag in part.x]) for part in (train, test))
    model = make_pipeline(StandardScaler(), LogisticRegression(C=C, max_iter=2000))
    return model.fit(known, train.y).decision_function(new)


# Each gives the test bags' margins. A baseline's are its log-odds.
METHODS: dict[str, Callable[..., np.ndarray]] = {
    "ConvMPT": _convmpt,
    "ABMIL": _attention,
    "logistic regression": _logistic,
}


def figures(labels: np.ndarray, margins: np.ndarray) -> dict[str, float]:
    return {
        "tpr_at_1": metrics.tpr_at_fpr(labels, margins, 0.01),
        "tpr_at_5": metrics.tpr_at_fpr(labels, margins, 0.05),
        "auc": float(roc_auc_score(labels, margins)),
    }
