"""ConvMPT's two solvers, on tensors.

Both minimise `C2 ‖W‖² + Σ over tasks of (½ ‖u‖² + C1 Σ over positives of the hinge)`.

While the positives' mean lies inside the negatives' hull, the best `u` is 0, and the filters get no
gradient. Such a task has collapsed. Until it recovers, both solvers push its positives above a soft
maximum of the negatives instead of the top one, and the dual solver raises an automatic C1.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ordinal_ext import pos_at_top_loss
from ordinal_ext.metrics import pos_at_top
from ordinal_ext.ops.top_push import solve_unchecked
from ordinal_ext.sampler import RankSampler
from ordinal_ext.settings.convmpt import Settings
from ordinal_ext.training.convmpt.pooling import ChunkedPooling, Pooled
from ordinal_ext.training.engine.loop import Metrics

# The positives' mean lead over θ, in margins, below which a task is rescued, and has collapsed.
_RESCUE_LEAD = 0.05
_COLLAPSE_LEAD = 0.01
_IGNORED = -100
_FEW_FILTERS = 1024


class Solver(nn.Module):
    """The objective on given bags. As a module, a solver's state is saved with its network.

    `positive` is `[bags, tasks]`. All but the network is on the CPU.
    """

    C1: Tensor
    rescuing: Tensor

    def __init__(self, settings: Settings, bags: ChunkedPooling, positive: Tensor) -> None:
        super().__init__()
        self.bags, self.network, self.positive = bags, bags.network, positive
        self.C2, self.top_k = float(settings.C2), int(settings.top_k)
        C1 = None if settings.C1 == "auto" else float(settings.C1)
        self.counts = positive.sum(0).double()
        first = 10 / self.counts if C1 is None else torch.full_like(self.counts, C1)
        self._largest_C1 = first * (5 if C1 is None else 1)
        self.register_buffer("C1", first)
        self.register_buffer("rescuing", torch.zeros_like(first, dtype=torch.bool))

    @property
    def module(self) -> nn.Module:
        return self

    def penalty(self) -> Tensor:
        return self.network.coef.square().sum() / 2 + self.C2 * self.network.filters.square().sum()

    def thresholds(self, scores: Tensor) -> Tensor:
        return find_thresholds(scores, self.positive, self.top_k)

    def collapsed(self, scores: Tensor) -> Tensor:
        return self._leads(scores) < _COLLAPSE_LEAD

    @torch.no_grad()
    def review(self, scores: Tensor) -> Metrics:
        """Note which tasks need a rescue, and give the round's figures."""
        self.rescuing.copy_(self._leads(scores) < _RESCUE_LEAD)
        hinges = (1 + self.thresholds(scores) - scores).relu() * self.positive
        return {
            "objective": float(self.C1 @ hinges.sum(0)) + float(self.penalty()),
            "pos_at_top": mean_pos_at_top(self.positive, scores),
        }

    def _leads(self, scores: Tensor) -> Tensor:
        return (scores * self.positive).sum(0) / self.counts - self.thresholds(scores)


class DualSolver(Solver):
    """The paper's algorithm. A round takes one step on the filters, then solves the QP for them.

    At the QP's optimum δ, the gradient of the paper's Eq. 6 is that of the whole objective.
    """

    steps_per_epoch = 1
    delta: Tensor  # [tasks, bags]; each QP starts from the last one's

    def __init__(self, settings: Settings, bags: ChunkedPooling, positive: Tensor) -> None:
        super().__init__(settings, bags, positive)
        self._tol, self._labels = float(settings.tol), positive.T.contiguous().numpy()
        self._latest: Pooled | None = None
        self.network.coef.requires_grad_(False)
        self.register_buffer("delta", torch.zeros(self._labels.shape, dtype=torch.float64))

    def gradients(self, epoch: int) -> Iterator[None]:
        if epoch == 0:
            self.finish_epoch()
        pooled = self._latest or self._pool()  # a resumed run has none
        delta, u = self.delta.T, self.network.coef.cpu()
        if self.rescuing.any():
            # Hard data gains too little from the hinge to pay for the penalty, unless C1 is larger.
            self.C1.copy_((self.C1 * 1.1).minimum(self._largest_C1).where(self.rescuing, self.C1))
            features = pooled.features.cpu().double()
            u = _discriminants(features, self.positive).where(self.rescuing[:, None], u)
            top = _soft_top(features @ u.T, self.positive, sharpness=1)
            shares = self.counts * top + self.positive
            delta = (self.C1 * shares).where(self.rescuing, delta)
        upstream = delta.where(~self.positive, -delta) @ u
        pooled.backward(upstream.to(self.bags.world.device))
        self.penalty().backward()
        yield

    def finish_epoch(self) -> Metrics:
        coef = self.network.coef
        features, u = self._pool().features.cpu().double(), torch.empty_like(coef, device="cpu")
        tasks = zip(self.delta.numpy(), u.numpy(), self._labels, self.C1.tolist(), strict=True)
        for delta, scorer, positive, C1 in tasks:
            delta[:], scorer[:], _ = solve_unchecked(
                features.numpy(), positive, delta, C1, self._tol
            )
        coef.copy_(u)
        return self.review(features @ u.T)

    def _pool(self) -> Pooled:
        self._latest = self.bags.pool_all_with_graph()
        return self._latest


class MinibatchSolver(Solver):
    """Descend the loss on batches that hold every class and the last batch's top negatives.

    A batch's own top negative is usually far below the true one; the carried ones climb towards it.
    """

    top_negatives: Tensor  # [bags]: those that the last batch of an epoch carries forward

    def __init__(
        self, settings: Settings, bags: ChunkedPooling, positive: Tensor, codes: Tensor, seed: int
    ) -> None:
        super().__init__(settings, bags, positive)
        batch_size = min(int(settings.batch_size), len(codes))
        per_class = max(1, batch_size // (8 * len(codes.unique())))
        self._sampler = RankSampler(
            codes, batch_size=batch_size, per_rank=per_class, seed=seed, num_replicas=1, rank=0
        )
        self.steps_per_epoch = len(self._sampler)
        self.register_buffer("top_negatives", torch.zeros(len(codes), dtype=torch.bool))

    def gradients(self, epoch: int) -> Iterator[None]:
        carried = self.top_negatives.nonzero().flatten()
        self._sampler.set_epoch(epoch)
        for batch in self._sampler:
            carried = self._step(torch.tensor(batch), carried)
            yield
        self.top_negatives.zero_()[carried] = True

    def finish_epoch(self) -> Metrics:
        return self.review(self.bags.scores())

    def _step(self, drawn: Tensor, carried: Tensor) -> Tensor:
        """Set the gradients, and give the bags to carry forward."""
        coef, device = self.network.coef, self.bags.world.device
        which = torch.cat([drawn, carried]).unique()
        # A bag carried for one task must not count again and again as another's positive.
        repeated = self.positive[which] & ~torch.isin(which, drawn)[:, None]
        labels = self.positive[which].long().masked_fill(repeated, _IGNORED).to(device)
        positive = labels != 0
        pooled = self.bags.pool_with_graph(which)
        features = pooled.features.requires_grad_()
        scores = features.double() @ coef.T
        negatives = scores.detach().masked_fill(positive, -torch.inf)
        if self.rescuing.any():
            # Sharp, since this `u` is also the answer: it must come to clear the true top negative.
            soft_maximum = (_soft_top(scores.detach(), positive, sharpness=4) * scores).sum(0)
            scores = soft_maximum.where(self.rescuing.to(device) & ~positive, scores)
        hinge = pos_at_top_loss(scores, labels, top_k=self.top_k, ignore_index=_IGNORED)
        weight = float(self.C1 @ self.counts)
        upstream, coef.grad = torch.autograd.grad(weight * hinge, (features, coef))
        pooled.backward(upstream)
        self.penalty().backward()
        # Only these indices go to the host, which chooses the next batch, and they go last.
        places = negatives.topk(min(self.top_k, len(which)), 0).indices.cpu()
        top: Tensor = which[places].unique()
        return top


def find_thresholds(scores: Tensor, positive: Tensor, top_k: int) -> Tensor:
    """Each task's θ: the mean of its `top_k` highest negatives."""
    top = scores.masked_fill(positive, -torch.inf).topk(min(top_k, len(scores)), 0)
    return top.values.where(top.values > -torch.inf, torch.nan).nanmean(0)


def mean_pos_at_top(positive: Tensor, scores: Tensor) -> float:
    """The mean over the tasks that have both classes."""
    tasks = (positive.any(0) & ~positive.all(0)).nonzero().flatten()
    if not len(tasks):
        raise ValueError("Pos@Top needs positives and negatives, but these bags have one class")
    return sum(pos_at_top(positive[:, t].long(), scores[:, t]) for t in tasks) / len(tasks)


def _soft_top(scores: Tensor, positive: Tensor, sharpness: float) -> Tensor:
    """Weights on each task's negatives: a softmax of their standardised scores."""
    standard = (scores - scores.mean(0)) / scores.std(0).clamp(min=1e-12)
    return (sharpness * standard).masked_fill(positive, -torch.inf).softmax(0)


def _discriminants(features: Tensor, positive: Tensor) -> Tensor:
    """`[tasks, m]`: Fisher's direction for each task, about as long as a healthy `u`."""
    centred = features - features.mean(0)
    targets = positive.double()
    # With more filters than bags, the smaller system between the bags has the same solution.
    wide = features.shape[1] > max(len(features), _FEW_FILTERS)
    gram = centred @ centred.T if wide else centred.T @ centred
    gram.diagonal().add_(0.01 * (gram.diagonal().sum() / features.shape[1]) + 1e-12)
    if wide:
        directions = centred.T @ torch.linalg.solve(gram, targets)
    else:
        directions = torch.linalg.solve(gram, centred.T @ targets)
    return 2 * nn.functional.normalize(directions.T)
