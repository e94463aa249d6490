"""ConvMPT as a scikit-learn classifier."""

import itertools
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from ordinal_ext.data.bags import Bags
from ordinal_ext.settings import unless_auto
from ordinal_ext.settings.convmpt import Settings
from ordinal_ext.training import labels
from ordinal_ext.training.backbones import check_users_backbone
from ordinal_ext.training.convmpt import calibration, evidence, examples
from ordinal_ext.training.convmpt.calibration import Floats
from ordinal_ext.training.convmpt.examples import Examples
from ordinal_ext.training.convmpt.network import Architecture, BagNetwork
from ordinal_ext.training.convmpt.pooling import PooledBags
from ordinal_ext.training.convmpt.solvers import (
    DualSolver,
    MinibatchSolver,
    find_thresholds,
    mean_pos_at_top,
)
from ordinal_ext.training.engine.archive import Header, Tensors
from ordinal_ext.training.engine.estimator import Estimator
from ordinal_ext.training.engine.loop import Run, Schedule, Validation, train
from ordinal_ext.training.engine.world import World, choose_device
from ordinal_ext.training.labels import Labels
from ordinal_ext.training.loader import Loader
from ordinal_ext.training.packing import common_scale
from ordinal_ext.training.patches import PatchEncoder, Patches

PHOTO_POOL_TOP = 16


class Verdicts(NamedTuple):
    """All that follows from bags' scores, which rise with each task's positive class."""

    labels: Labels
    scores: Floats  # [bags, tasks]
    margins: Floats  # [bags, tasks]
    probabilities: Floats | None  # [bags, classes]


def _has_sigmoids(model: "ConvMPT") -> bool:
    if not hasattr(model, "sigmoid_"):
        raise AttributeError("predict_proba needs calibrate first, on bags of every class")
    return True


class ConvMPT(Settings, Estimator):
    """Bags of rows, scored so that the positives rank above every negative.

    The method of Geng et al. (2017): filters slide over a bag, each keeps its highest response,
    and a linear scorer weighs those. `bags` is a sequence of `[rows, d]` arrays, of paths of
    feature files, or of paths of photos. Two classes make one task; more make one task per class.

    Attributes:
        positive_classes_: The class that each task ranks on top.
        coef_, threshold_, C1_: Each task's u `[tasks, m]`, θ and C1.
        dual_coef_: The paper's δ, `[tasks, bags]`. Dual solver only.
        filters_: `[m, d, window]`, for rows as `network_.scale` scales them.
        cutoff_, promise_: After `calibrate`, each task's cutoff; and `[fpr, confidence]`.
        history_, best_epoch_: A dict for each round; and the round kept, given validation data.
        settings_: What the "auto" settings became.
    """

    _kind = "ConvMPT"
    _stored_arrays = ("C1_", "dual_coef_", "fingerprints_", "cutoff_", "promise_", "sigmoid_")

    network_: BagNetwork

    def fit(self, bags: Any, y: Any, validation_data: tuple[Any, Any] | None = None) -> "ConvMPT":
        """Train afresh. With `validation_data`, the round with the best Pos@Top on it is kept."""
        with self._fitting(validation_data) as world:
            if self.solver == "dual" and self.top_k > 1:
                raise ValueError(f"top_k={self.top_k} needs solver='minibatch'")
            self.inputs_, given = examples.describe_examples(self, bags)
            y = labels.check_labels(y, len(given))
            self.classes_ = labels.find_classes(y)
            labels.refuse_continuous(self.classes_, "give each bag a class")
            architecture = self._choose_architecture()
            sets, codes = [given], [self._codes(y, len(given), architecture)]
            content = examples.content(self, given)
            if validation_data is not None:
                others, truth = validation_data
                sets.append(
                    examples.read_examples(self, self.inputs_, others, "the validation bags")
                )
                codes.append(self._codes(truth, len(sets[1]), architecture, "the validation y"))
                content = itertools.chain(content, codes[1:], examples.content(self, sets[1]))
            run = self._start_run(world, codes[0], content)
            self.fingerprints_ = np.unique(np.concatenate([*map(examples.fingerprints, sets)]))
            if isinstance(given, Loader):
                self._train_on_photos(architecture, sets, codes, run)
            else:
                self._train(architecture, sets, codes, run)
        return self

    def calibrate(self, bags: Any, y: Any, *, fpr: float, confidence: float = 0.95) -> "ConvMPT":
        """Set `cutoff_` from bags that training never saw. The network stays as it is.

        With probability `confidence` over the draw of these bags, at most `fpr` of new negatives
        have `margins > 0`, for each task. Negatives suffice; `predict_proba` needs every class.
        """
        given = self._read(bags)
        positive = self._truth(y, len(given)).numpy()
        calibration.check_promise(positive, self.positive_classes_.tolist(), fpr, confidence)
        scores = self._pooled(given).scores().numpy()
        self._warn_of_reuse(given, scores, positive)
        self.cutoff_ = calibration.find_cutoffs(scores, positive, fpr, confidence)
        self.promise_ = np.array([fpr, confidence], dtype=np.float64)
        self.__dict__.pop("sigmoid_", None)
        if positive.any(0).all():
            self.sigmoid_ = calibration.fit_sigmoids(scores, positive)
        return self

    def transform(self, bags: Any) -> NDArray[np.float32]:
        """`[B, m]`: the mean of each filter's `pool_top` highest responses in each bag."""
        pooled = self._pooled(bags)
        return pooled.pool(pooled.all).cpu().numpy()

    def fit_transform(self, bags: Any, y: Any, **fit_params: Any) -> NDArray[np.float32]:
        """`fit`, then `transform`."""
        return self.fit(bags, y, **fit_params).transform(bags)

    def decision_function(self, bags: Any) -> Floats:
        """`transform(bags) @ coef_.T`: `[B]` for one task, or else `[B, classes]`.

        With one task it rises with `classes_[1]`, so it is negated where `pos_label` is the other.
        """
        return self.predict_all(bags)[1]

    def margins(self, bags: Any) -> Floats:
        """Each task's score less the point where `predict` turns: `[B]`, or `[B, classes]`.

        That point is `cutoff_` once calibrated. Before, it is θ + ½ for one task, and θ for many.
        """
        return _by_task(assess(self, bags).margins)

    def predict(self, bags: Any) -> Labels:
        """With one task, the positive class where `margins > 0`; with many, their argmax."""
        return assess(self, bags).labels

    @available_if(_has_sigmoids)  # type: ignore[untyped-decorator]
    def predict_proba(self, bags: Any) -> Floats | None:
        """`[B, classes]`, for the mix of classes that `calibrate` had. `predict` ignores it."""
        return assess(self, bags).probabilities

    def predict_all(self, bags: Any) -> tuple[Labels, Floats]:
        """`predict` and `decision_function`, from one pass over the bags."""
        predicted, scores, _, _ = assess(self, bags)
        is_reversed = self.network_.architecture.positive == "first"
        return predicted, _by_task(-scores if is_reversed else scores)

    def score(self, bags: Any, y: Any) -> float:
        """Pos@Top, averaged over the tasks that have both classes in `y`."""
        scores = self._pooled(bags).scores()
        return mean_pos_at_top(self._truth(y, len(scores)), scores)

    def witnesses(self, bags: Any) -> list[Floats]:
        """For each bag, its rows' shares of its score: `[rows]`, or `[rows, classes]`.

        A filter's share is split among the first rows of its winning windows, as its mean is.
        """
        return self._by_row(evidence.shares, as_bags(self, bags))

    def instance_scores(self, bags: Any) -> list[Floats]:
        """For each bag, `[rows]` or `[rows, classes]`: the score of each row's window, as a bag.

        Rows where no whole window starts repeat the last value. A photo's are `[height, width]`.
        """
        bags = as_bags(self, bags)
        scores = self._by_row(evidence.instance_scores, bags)
        if isinstance(bags, Patches):
            return [each.reshape(*bags.maps.shape[1:3], *each.shape[1:]) for each in scores]
        return scores

    @property
    def positive_classes_(self) -> Labels:
        ranked = _negative_first(self.classes_, self.network_.architecture)
        return ranked[-len(self.threshold_) :]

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

    def _read(self, bags: Any) -> Examples:
        check_is_fitted(self)
        if isinstance(bags, Bags | Loader):  # read before, by a caller that has several questions
            return bags
        return examples.read_examples(self, self.inputs_, bags, "the bags")

    def _pooled(self, bags: Any) -> PooledBags:
        network, device = self._predictor()
        return PooledBags(network, as_bags(self, bags), World(device), reused=False)

    def _by_row(
        self, of: Callable[[BagNetwork, Tensor, Tensor], Tensor], bags: Bags
    ) -> list[Floats]:
        pooled, result = self._pooled(bags), []
        for x, lengths in pooled.packed():
            result += of(pooled.network, x, lengths).split(lengths.tolist())
        for index, values in enumerate(result):
            if not values.isfinite().all():
                raise ValueError(f"the filters overflow on {bags.name(index)}; check its values")
        return [_by_task(values.numpy()) for values in result]

    def _codes(self, y: Any, count: int, architecture: Architecture, name: str = "y") -> Tensor:
        """Each bag's class by number. Of two, the positive is 1 whatever its name."""
        known = _negative_first(self.classes_, architecture)
        checked = labels.check_labels(y, count, name)
        return torch.from_numpy(labels.positions(checked, known, "class", name))

    def _positive(self, codes: Tensor) -> Tensor:
        """`[bags, tasks]`."""
        count = len(self.classes_)
        return codes[:, None] == (torch.tensor([1]) if count == 2 else torch.arange(count))

    def _truth(self, y: Any, count: int) -> Tensor:
        return self._positive(self._codes(y, count, self.network_.architecture))

    def _choose_architecture(self) -> Architecture:
        classes = self.classes_.tolist()
        if self.pos_label is not None and len(classes) > 2:
            raise ValueError(
                f"pos_label is for two classes, but there are {len(classes)}, and each is ranked "
                "against the rest; leave it out"
            )
        if self.pos_label is not None and self.pos_label not in classes:
            raise ValueError(
                f"pos_label must be {classes[0]!r} or {classes[1]!r}, not {self.pos_label!r}"
            )
        pool_top = unless_auto(
            self.pool_top, PHOTO_POOL_TOP if self.inputs_.kind == "photos" else 1
        )
        positive = "first" if self.pos_label == classes[0] else "last"
        return Architecture(self.activation, pool_top, positive)

    def _train_on_photos(
        self, architecture: Architecture, sets: list[Any], codes: list[Tensor], run: Run
    ) -> None:
        encoder = examples.make_encoder(self, sets[0], run)
        with run.progress_bar(sum(map(len, sets)), unit="photo") as bar:
            patches = [encoder.encode(photos, run.world, bar.update) for photos in sets]
        chosen: dict[str, Any] = {"backbone": encoder.name, "stage": encoder.stage}
        self._train(replace(architecture, **chosen), patches, codes, run)
        # Joined only now, so that no checkpoint holds it.
        self.network_.encoder = encoder
        self.settings_ |= {**chosen, "image_size": list(self.inputs_.shape[1:])}

    def _train(
        self, architecture: Architecture, sets: list[Any], codes: list[Tensor], run: Run
    ) -> None:
        """`sets` and `codes` are those of the training bags, then of any validation bags."""
        bags, positive = sets[0], self._positive(codes[0])
        network = self.network_ = BagNetwork(
            architecture, bags.width, int(self.filters), int(self.window), positive.shape[1]
        )
        with run.seeded():
            nn.init.normal_(network.filters, std=0.5 / network.filters[0].numel() ** 0.5)
        network.scale.set(*common_scale(bags))
        pooled = PooledBags(network.to(run.world.device), bags, run.world, reused=True)
        solver = (
            DualSolver(self, pooled, positive)
            if self.solver == "dual"
            else MinibatchSolver(self, pooled, positive, codes[0], run.seed)
        )
        self.settings_ = self._choose_settings(solver.steps_per_epoch)
        validation = None
        if len(sets) > 1:
            alone = World(run.world.device)
            others = PooledBags(network, sets[1], alone, reused=run.world.rank == 0)
            truth = self._positive(codes[1])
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
        lr *= min(1, math.sqrt(128 / self.network_.filters[0].numel()))
        return {
            "max_iter": unless_auto(self.max_iter, max_iter),
            "lr": unless_auto(self.lr, lr),
            "pool_top": self.network_.architecture.pool_top,
        }

    def _warn_of_collapse(self, collapsed: Tensor) -> None:
        if collapsed.any():
            classes = self.positive_classes_[collapsed.numpy()].tolist()
            warnings.warn(
                f"the scorer for class {', '.join(map(repr, classes))} collapsed: its positives "
                "barely outscore the top negative, since their mean lies near or inside the "
                "negatives' hull; "
                "try more filters, a larger C1 or max_iter, or, if labels are noisy, "
                "solver='minibatch' with top_k above 1",
                ConvergenceWarning,
                stacklevel=4 + (self.inputs_.kind == "photos"),
            )

    def _warn_of_reuse(self, given: Examples, scores: Floats, positive: NDArray[np.bool_]) -> None:
        if hasattr(self, "fingerprints_"):
            count = np.isin(examples.fingerprints(given), self.fingerprints_).sum()
            found = f"{count:,} of the {len(given):,}" if count else ""
        else:  # An older model keeps no fingerprints, but its θ comes from its top negatives.
            theta = find_thresholds(
                torch.from_numpy(scores), torch.from_numpy(positive), self.top_k
            )
            found = "some of the" if np.isclose(theta, self.threshold_, 1e-9, 0).any() else ""
        if found:
            warnings.warn(
                f"{found} calibration bags were used in training, which pushed the negatives "
                "among them down, so new bags will raise more false alarms than promised; "
                "calibrate on held-out bags",
                stacklevel=3,
            )

    def _empty_network(
        self, architecture: Header, tensors: Tensors, backbone: nn.Module | None
    ) -> BagNetwork:
        stored, has_encoder = Architecture(**architecture), self.inputs_.kind == "photos"
        check_users_backbone(backbone, needed=has_encoder and stored.backbone is None)
        filters, width, window = tensors["filters"].shape
        tasks = 1 if len(self.classes_) == 2 else len(self.classes_)
        with torch.device("meta"):
            network = BagNetwork(
                stored, width if has_encoder else self.inputs_.shape[0], filters, window, tasks
            )
        if has_encoder:
            choice = str(stored.backbone) if backbone is None else backbone
            network.encoder = PatchEncoder(choice, self.inputs_.shape, stored.stage, False)
        return network


def as_bags(model: ConvMPT, bags: Any) -> Bags:
    """Read once for several questions, so that photos pass the backbone only once."""
    if isinstance(given := model._read(bags), Bags):
        return given
    return model.network_.encoder.encode(given, World(choose_device(model.device)))


def assess(model: ConvMPT, bags: Any) -> Verdicts:
    """One pass over the bags, from which every prediction follows."""
    scores = model._pooled(bags).scores().numpy()
    has_one_task = scores.shape[1] == 1
    if hasattr(model, "cutoff_"):
        margins = calibration.margins(scores, model.cutoff_)
    else:
        margins = scores - model.threshold_ - 0.5 * has_one_task
    codes = (margins[:, 0] > 0).astype(int) if has_one_task else margins.argmax(1)
    order = _negative_first(np.arange(len(model.classes_)), model.network_.architecture)
    probabilities = None
    if hasattr(model, "sigmoid_"):
        probabilities = calibration.probabilities(scores, model.sigmoid_)[:, order]
    return Verdicts(model.classes_[order[codes]], scores, margins, probabilities)


def _negative_first(classes: Labels, architecture: Architecture) -> Labels:
    return classes[::-1] if architecture.positive == "first" else classes


def _by_task(values: Floats) -> Floats:
    """One task has no axis."""
    return values[:, 0] if values.shape[1] == 1 else values
