"""ConvMPT as a scikit-learn classifier."""

import itertools
import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor, nn

from ordinal_ext.data.bags import Bags
from ordinal_ext.settings import unless_auto
from ordinal_ext.settings.convmpt import ACTIVATION, Settings
from ordinal_ext.training import labels
from ordinal_ext.training.convmpt.network import Architecture, BagNetwork
from ordinal_ext.training.convmpt.pooling import PooledBags
from ordinal_ext.training.convmpt.solvers import DualSolver, MinibatchSolver, mean_pos_at_top
from ordinal_ext.training.engine.archive import Header, Tensors
from ordinal_ext.training.engine.estimator import Estimator
from ordinal_ext.training.engine.loop import Run, Schedule, Validation, train
from ordinal_ext.training.engine.world import World
from ordinal_ext.training.inputs import describe_bags
from ordinal_ext.training.labels import Labels
from ordinal_ext.training.packing import common_scale


class ConvMPT(Settings, Estimator):
    """Bags of rows, scored so that the positives rank above every negative.

    The method of Geng et al. (2017): filters slide over a bag, each keeps its highest response,
    and a linear scorer weighs those. `bags` is a sequence of `[rows, d]` arrays or `.npy` paths.
    Two classes make one task, with `classes_[1]` positive; more make one task per class.

    Attributes:
        coef_, threshold_, C1_: Each task's u `[tasks, m]`, θ and C1.
        dual_coef_: The paper's δ, `[tasks, bags]`. Dual solver only.
        filters_: `[m, d, window]`, for rows as `network_.scale` scales them.
        history_, best_epoch_: A dict for each round; and the round kept, given validation data.
        settings_: What the "auto" settings became.
    """

    _kind = "ConvMPT"
    _stored_arrays = ("C1_", "dual_coef_")

    network_: BagNetwork

    def fit(self, bags: Any, y: Any, validation_data: tuple[Any, Any] | None = None) -> "ConvMPT":
        """Train afresh. With `validation_data`, the round with the best Pos@Top on it is kept."""
        with self._fitting(validation_data) as world:
            if self.solver == "dual" and self.top_k > 1:
                raise ValueError(f"top_k={self.top_k} needs solver='minibatch'")
            self.inputs_, bags = describe_bags(bags)
            y = labels.check_labels(y, len(bags))
            self.classes_ = labels.find_classes(y)
            labels.refuse_continuous(self.classes_, "give each bag a class")
            codes = self._codes(y, len(bags))
            content: Iterable[Any] = bags
            held_out = None
            if validation_data is not None:
                others, truth = validation_data
                others = self.inputs_.read_bags(others, "the validation bags", self._kind)
                held_out = others, self._codes(truth, len(others), "the validation y")
                content = itertools.chain(bags, [held_out[1]], others)
            self._train(bags, codes, held_out, self._start_run(world, codes, content))
        return self

    def transform(self, bags: Any) -> NDArray[np.float32]:
        """`[B, m]`: each filter's highest response in each bag."""
        pooled = self._pooled(bags)
        return pooled.pool(pooled.all).cpu().numpy()

    def fit_transform(self, bags: Any, y: Any, **fit_params: Any) -> NDArray[np.float32]:
        """`fit`, then `transform`."""
        return self.fit(bags, y, **fit_params).transform(bags)

    def decision_function(self, bags: Any) -> NDArray[np.float64]:
        """`transform(bags) @ coef_.T`: `[B]` for one task, or else `[B, classes]`."""
        return self.predict_all(bags)[1]

    def predict(self, bags: Any) -> Labels:
        """The class whose score most exceeds its θ; with one task, positive above θ + ½."""
        return self.predict_all(bags)[0]

    def predict_all(self, bags: Any) -> tuple[Labels, NDArray[np.float64]]:
        """`predict` and `decision_function`, from one pass over the bags."""
        scores = self._pooled(bags).scores().numpy()
        excess = scores - self.threshold_
        if scores.shape[1] == 1:
            return self.classes_[(excess[:, 0] > 0.5).astype(int)], scores[:, 0]
        return self.classes_[excess.argmax(1)], scores

    def score(self, bags: Any, y: Any) -> float:
        """Pos@Top, averaged over the tasks that have both classes in `y`."""
        scores = self._pooled(bags).scores()
        return mean_pos_at_top(self._positive(self._codes(y, len(scores))), scores)

    def witnesses(self, bags: Any) -> list[NDArray[np.float64]]:
        """For each bag, its rows' shares of its score: `[rows]`, or `[rows, classes]`.

        A filter's share goes to the first row of its winning window.
        """
        shares = self._pooled(bags).shares()
        return [share[:, 0] if share.shape[1] == 1 else share for share in shares]

    @property
    def coef_(self) -> NDArray[np.float64]:
        return self.network_.coef.detach().numpy()

    @property
    def threshold_(self) -> NDArray[np.float64]:
        return self.network_.threshold.numpy()

    @property
    def filters_(self) -> NDArray[np.float32]:
        return self.network_.filters.detach().numpy()

    @property
    def n_iter_(self) -> int:
        return len(self.history_)

    def _pooled(self, bags: Any) -> PooledBags:
        network, device = self._predictor()
        checked = self.inputs_.read_bags(bags, "the bags", self._kind)
        return PooledBags(network, checked, World(device), reused=False)

    def _codes(self, y: Any, count: int, name: str = "y") -> Tensor:
        checked = labels.check_labels(y, count, name)
        return torch.from_numpy(labels.positions(checked, self.classes_, "class", name))

    def _positive(self, codes: Tensor) -> Tensor:
        """`[bags, tasks]`."""
        count = len(self.classes_)
        return codes[:, None] == (torch.tensor([1]) if count == 2 else torch.arange(count))

    def _train(
        self, bags: Bags, codes: Tensor, held_out: tuple[Bags, Tensor] | None, run: Run
    ) -> None:
        positive = self._positive(codes)
        network = self.network_ = BagNetwork(
            bags.width, int(self.filters), int(self.window), positive.shape[1], self.activation
        )
        with run.seeded():
            nn.init.normal_(network.filters, std=0.5 / network.filters[0].numel() ** 0.5)
        network.scale.set(*common_scale(bags))
        pooled = PooledBags(network.to(run.world.device), bags, run.world, reused=True)
        solver = (
            DualSolver(self, pooled, positive)
            if self.solver == "dual"
            else MinibatchSolver(self, pooled, positive, codes, run.seed)
        )
        self.settings_ = self._choose_settings(solver.steps_per_epoch)
        validation = None
        if held_out is not None:
            alone = World(run.world.device)
            others = PooledBags(network, held_out[0], alone, reused=run.world.rank == 0)
            truth = self._positive(held_out[1])
            validation = Validation(
                lambda: {"val_pos_at_top": mean_pos_at_top(truth, others.scores())},
                lambda record: (record["val_pos_at_top"], -record["objective"]),
            )
        schedule = Schedule(self.settings_["max_iter"], self.settings_["lr"])
        progress = train(solver, schedule, validation, run)
        scores = pooled.scores()
        network.threshold.copy_(solver.thresholds(scores))
        self.C1_ = solver.C1.numpy()
        if isinstance(solver, DualSolver):
            self.dual_coef_ = solver.delta.numpy()
        self._finish_run(progress)
        self._warn_of_collapse(solver.collapsed(scores))

    def _choose_settings(self, steps_per_epoch: int) -> dict[str, Any]:
        if self.solver == "dual":
            max_iter, lr = 100, 0.03
        else:
            max_iter, lr = max(10, math.ceil(300 / steps_per_epoch)), 0.01
        # Adam moves every weight by about `lr`, so a step's length grows with the filter's size.
        lr *= min(1, math.sqrt(128 / (self.n_features_in_ * self.window)))
        return {"max_iter": unless_auto(self.max_iter, max_iter), "lr": unless_auto(self.lr, lr)}

    def _warn_of_collapse(self, collapsed: Tensor) -> None:
        if collapsed.any():
            classes = self.classes_[-len(collapsed) :][collapsed.numpy()].tolist()
            warnings.warn(
                f"the scorer for class {', '.join(map(repr, classes))} collapsed: its positives "
                "barely outscore the top negative, since their mean lies near or inside the "
                "negatives' hull; "
                "try more filters, a larger C1 or max_iter, or, if labels are noisy, "
                "solver='minibatch' with top_k above 1",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _empty_network(
        self, architecture: Header, tensors: Tensors, backbone: nn.Module | None
    ) -> BagNetwork:
        if backbone is not None:
            raise ValueError("it holds a ConvMPT, which has no backbone: leave out backbone=")
        activation = Architecture(**architecture).activation
        ACTIVATION.check("activation", activation)
        filters, _, window = tensors["filters"].shape
        tasks = 1 if len(self.classes_) == 2 else len(self.classes_)
        with torch.device("meta"):
            return BagNetwork(self.n_features_in_, filters, window, tasks, activation)
