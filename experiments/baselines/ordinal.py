"""Other ways to predict grades: four heads for CNNPOR's backbone, and RED-SVM."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import Tensor, nn

from experiments.baselines.loop import Schedule, descend


def _exceeds(ranks: Tensor, thresholds: int) -> Tensor:
    return (ranks[:, None] > torch.arange(thresholds)).float()


class CrossEntropy(nn.Linear):
    """The paper's CNNm."""

    def loss(self, logits: Tensor, ranks: Tensor) -> Tensor:
        return F.cross_entropy(logits, ranks)

    def decode(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)


class Niu(nn.Linear):
    """Niu et al.: an independent output for each question "is the grade above k?"."""

    def __init__(self, width: int, grades: int) -> None:
        super().__init__(width, grades - 1)

    def loss(self, logits: Tensor, ranks: Tensor) -> Tensor:
        answers = _exceeds(ranks, self.out_features)
        return F.binary_cross_entropy_with_logits(logits, answers, reduction="sum") / len(ranks)

    def decode(self, logits: Tensor) -> Tensor:
        return (logits > 0).sum(1)


class Coral(nn.Sequential):
    def __init__(self, width: int, grades: int) -> None:
        from coral_pytorch.layers import CoralLayer

        super().__init__(CoralLayer(width, grades))

    def loss(self, logits: Tensor, ranks: Tensor) -> Tensor:
        from coral_pytorch.losses import coral_loss

        return coral_loss(logits, _exceeds(ranks, logits.shape[1]))

    def decode(self, logits: Tensor) -> Tensor:
        from coral_pytorch.dataset import proba_to_label

        return proba_to_label(logits.sigmoid())


class Corn(Niu):
    def loss(self, logits: Tensor, ranks: Tensor) -> Tensor:
        from coral_pytorch.losses import corn_loss

        return corn_loss(logits, ranks, self.out_features + 1)

    def decode(self, logits: Tensor) -> Tensor:
        from coral_pytorch.dataset import corn_label_from_logits

        return corn_label_from_logits(logits)


Head = CrossEntropy | Niu | Coral | Corn


@dataclass
class Grader:
    """A backbone with one of the heads above."""

    backbone: nn.Module
    head: Head

    def fit(
        self,
        x: np.ndarray,
        y: np.ndarray,
        schedule: Schedule,
        augment: Callable[[Tensor], Tensor] = lambda batch: batch,
    ) -> "Grader":
        """Train; `history_` then has each epoch's loss and accuracy over its batches."""
        inputs, ranks = torch.from_numpy(x), torch.from_numpy(y)
        network = nn.Sequential(self.backbone, self.head)
        hits = []

        def batch_loss(rows: Tensor) -> Tensor:
            logits = network(augment(inputs[rows]))
            hits.append(self.head.decode(logits.detach()) == ranks[rows])
            return self.head.loss(logits, ranks[rows])

        losses = descend(network, batch_loss, len(ranks), schedule)
        accuracies = torch.cat(hits).view(schedule.epochs, -1).float().mean(1).tolist()
        self.history_ = [
            {"loss": loss, "accuracy": accuracy}
            for loss, accuracy in zip(losses, accuracies, strict=True)
        ]
        return self

    @torch.no_grad()
    def logits(self, x: np.ndarray) -> Tensor:
        batches = torch.from_numpy(x).split(64)
        return torch.cat([self.head(self.backbone(batch)) for batch in batches])

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.head.decode(self.logits(x)).numpy()


class RedSVM:
    """Li and Lin's reduction: one RBF SVM on `(x, e_k)`, which answers "is the grade above k?"."""

    def __init__(self, x: np.ndarray, ranks: np.ndarray, C: float) -> None:
        self._scaler = StandardScaler().fit(x)
        self._thresholds = ranks.max()
        answers = ranks[:, None] > np.arange(self._thresholds)
        self._svm = SVC(C=C, gamma=1 / x.shape[1]).fit(self._extend(x), answers.ravel())

    def _extend(self, x: np.ndarray) -> np.ndarray:
        # Left at length 1, the indicator would vanish beside hundreds of standardised features.
        indicators = np.eye(self._thresholds) * np.sqrt(x.shape[1]) / 2
        rows = self._scaler.transform(x).repeat(self._thresholds, axis=0)
        return np.hstack([rows, np.tile(indicators, (len(x), 1))])

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._svm.predict(self._extend(x)).reshape(len(x), -1).sum(1)
